"""Scripts that make or fetch the files that the project uses. Run them as `python -m scripts.NAME`."""
