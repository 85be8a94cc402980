"""Turns prompts into engine requests, batches them, and journals their completions."""
