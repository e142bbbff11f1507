"""Many models into one table."""
