"""The hunt for DirectML's faults, with small random models."""
