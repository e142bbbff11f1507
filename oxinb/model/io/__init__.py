"""Finds, reads and checks model files and their weights."""
