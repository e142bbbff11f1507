"""Error tensor by tensor, and the first node that goes wrong."""
