"""Loading, node identity, shapes, inputs and samples."""
