"""The HTML report: a single self-contained file that makes no network request."""
