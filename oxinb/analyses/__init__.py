"""A package for each analysis, with its function, its result and its findings."""
