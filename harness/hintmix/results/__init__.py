"""The run directory, and the results that are stored in it."""
