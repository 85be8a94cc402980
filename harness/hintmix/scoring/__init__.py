"""Metrics that score a model output from 0 to 1, and their early-stop conditions."""
