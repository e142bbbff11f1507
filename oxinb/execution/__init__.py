"""Runs a model on providers, times it, and judges its outputs."""
