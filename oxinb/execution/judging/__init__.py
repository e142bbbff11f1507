"""Decides whether values agree, and whose fault it is if they do not."""
