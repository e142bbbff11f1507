"""Helpers for the moves that change the types which nodes compute in."""
