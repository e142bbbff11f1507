"""Matplotlib charts. Each takes a result and optional axes, and returns the axes."""
