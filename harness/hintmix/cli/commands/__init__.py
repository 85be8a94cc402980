"""The CLI commands. Each parses its arguments, calls `hintmix.api` and prints the result.

A command function's docstring is its `--help` text.
"""
