"""Restates nodes for another opset."""
