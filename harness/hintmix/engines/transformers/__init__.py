"""The `transformers` engine: runs a model in this process, computing each prefix once."""
