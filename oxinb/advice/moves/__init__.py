"""The moves, one kind a file. `registry` lists them."""
