"""A model's graph: its nodes, values, constants, shapes and subgraphs."""
