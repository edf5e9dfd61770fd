"""modeldeed."""
