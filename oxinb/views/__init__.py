"""Charts, reprs and reports. They only read results."""
