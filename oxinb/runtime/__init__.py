"""Devices, providers, the worker and failure messages."""
