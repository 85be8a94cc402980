"""Configuration parsing, file storage, progress display and device probes."""
