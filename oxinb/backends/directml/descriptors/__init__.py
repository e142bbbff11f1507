"""The DirectML operator that a node becomes, derived from the node by the rules of the provider."""
