"""Read and write user tables."""
