"""Latency over a range of sizes."""
