"""Advice beside the usual recipes, on models of the size that people ship."""
