"""Measurements of the figures that the docs quote. Run them as `python -m benchmarks.NAME`."""
