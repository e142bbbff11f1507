"""Other backends, each a table of the operators that it takes."""
