"""The graph that the runtime partitions, linked back to the file's nodes."""
