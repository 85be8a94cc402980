"""A model's files, presets, tokenizer and chat template. Nothing here loads weights."""
