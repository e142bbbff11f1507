"""What every result shares: its provenance, and the file that it is saved as."""
