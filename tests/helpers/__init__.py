"""Fakes, small checkpoints and helpers that the tests share."""
