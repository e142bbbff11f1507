"""Loading and saving a model, and what it is fed."""
