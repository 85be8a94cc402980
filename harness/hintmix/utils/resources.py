"""Locates the bundled resources and the cache directory."""

import os
from pathlib import Path


def get_resource_path(*parts: str) -> Path:
    """Return the path of a bundled preset or benchmark, in the wheel or the repository root."""
    package_directory = Path(__file__).parents[1]
    bundled_directory = package_directory / "_bundled"
    root = bundled_directory if bundled_directory.is_dir() else package_directory.parents[1]
    return root.joinpath(*parts)


def list_toml_resources(*parts: str) -> dict[str, Path]:
    """Return the TOML files in a bundled directory, keyed by file stem."""
    return {path.stem: path for path in sorted(get_resource_path(*parts).glob("*.toml"))}


def get_cache_directory() -> Path:
    """Return `$HINTMIX_CACHE`, or else `hintmix` in the user's XDG cache directory."""
    if configured_directory := os.environ.get("HINTMIX_CACHE"):
        return Path(configured_directory).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hintmix"
