"""What a model is fed: the user's values, and sizes and values for the rest."""
