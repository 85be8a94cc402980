"""Benchmark suites: their TOML definitions, downloads and file formats."""
