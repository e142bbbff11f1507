"""Rewrites, one a file, and their verification."""
