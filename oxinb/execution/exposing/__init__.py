"""Runs a model a piece at a time, with every tensor as an output."""
