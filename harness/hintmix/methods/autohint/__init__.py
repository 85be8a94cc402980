"""AutoHint (Sun et al., 2023)."""
