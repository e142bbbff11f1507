"""Where each node runs, why, and what that costs."""
