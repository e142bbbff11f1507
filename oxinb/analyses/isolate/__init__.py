"""Shrinks a model that goes wrong to the fewest nodes that still do."""
