"""The `server` engine, a client of an OpenAI-compatible completions API."""
