"""Latency and output error of several providers."""
