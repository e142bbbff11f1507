"""The time of each node."""
