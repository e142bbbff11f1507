"""What is known of each operator, with no model and no DirectML at hand."""
