"""Measurements of the figures that the docs quote. Run them with `python -m benchmarks`."""
