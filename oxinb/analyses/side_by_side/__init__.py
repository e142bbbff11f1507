"""Comparisons that were measured apart, read together."""
