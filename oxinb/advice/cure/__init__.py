"""The cure for a fault that nobody has seen: find the nodes to blame, then try one remedy after another."""
