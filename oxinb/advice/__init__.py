"""The search for a better model or provider settings, and their verification."""
