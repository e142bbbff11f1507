"""The search for a better model or set-up, and its verification."""
