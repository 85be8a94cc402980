"""The value types that every layer shares: tasks, prompts, requests and vectors."""
