"""Fixes that choose their changes from DirectML's rules or from measurements."""
