"""Text embeddings, k-means and nearest-neighbor search."""
