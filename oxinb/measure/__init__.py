"""Latency, numeric error, and the public Session."""
