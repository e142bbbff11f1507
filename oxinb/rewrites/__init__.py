"""Changes to a graph, one a file. They know nothing of providers."""
