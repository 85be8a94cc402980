"""Fetch a benchmark file from its pinned commit or from HINTMIX_MIRROR, and verify its hash."""

import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hintmix.errors import UsageError
from hintmix.utils.hashing import hash_file
from hintmix.utils.network import TIMEOUT_SECONDS, track_host_failures
from hintmix.utils.resources import get_cache_directory
from hintmix.utils.storage import write_atomically

GITHUB_RAW_URL = "https://raw.githubusercontent.com"


def fetch_file(repo: str, commit: str, path: str, sha256: str | None) -> Path:
    """Return a local copy of `path` at `commit` of the GitHub `repo`, downloading it if needed.

    If `sha256` is None, the hash of the first download is recorded, and later ones must match it.
    """
    name = f"{repo}/{path}"
    if not commit or ".." in Path(path).parts or Path(path).is_absolute():
        raise UsageError(
            f"Cannot fetch path={path!r} from repo={repo!r} at commit={commit!r}. "
            "Set a pinned commit and a relative path inside the repository."
        )
    if mirror := os.environ.get("HINTMIX_MIRROR"):
        mirror_path = Path(mirror).expanduser() / name
        if not mirror_path.is_file():
            raise UsageError(
                f"{name} is not in HINTMIX_MIRROR ({mirror}). "
                "Add the file, or unset HINTMIX_MIRROR."
            )
        if sha256 and (actual_hash := hash_file(mirror_path)) != sha256:
            raise UsageError(
                f"{mirror_path} has SHA-256 {actual_hash}, expected {sha256}. "
                "Replace it with the published file."
            )
        return mirror_path

    cache_path = get_cache_directory() / "data" / repo / commit / path
    hash_path = cache_path.with_name(f"{cache_path.name}.sha256")
    expected_hash = sha256 or (hash_path.read_text().strip() if hash_path.is_file() else None)
    is_cached = expected_hash and cache_path.is_file() and hash_file(cache_path) == expected_hash
    if not is_cached:
        url = f"{GITHUB_RAW_URL}/{repo}/{commit}/{quote(path)}"
        _download_file(url, cache_path, expected_hash, display_name=name)
    if not expected_hash:
        write_atomically(hash_path, hash_file(cache_path))
    return cache_path


def _download_file(url: str, destination: Path, sha256: str | None, display_name: str) -> None:
    import pooch

    def download_and_validate(url: str, temporary_path: str, _pooch: Any) -> None:
        downloader = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS, chunk_size=1 << 16)
        downloader(url, temporary_path, None)
        if not sha256 and destination.suffix == ".json":
            # Without a hash, parsing is what detects a truncated file.
            json.loads(Path(temporary_path).read_bytes())

    pooch.get_logger().setLevel("WARNING")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        # pooch verifies a temporary file and then renames it, so concurrent downloads are safe.
        with track_host_failures(GITHUB_RAW_URL):
            pooch.retrieve(
                url, sha256, destination.name, destination.parent, downloader=download_and_validate
            )
    except ValueError:
        raise UsageError(
            f"The download of {display_name} was truncated or altered, and has been discarded. "
            "Retry, or set HINTMIX_MIRROR."
        ) from None
    except OSError as error:
        raise UsageError(
            f"Cannot download {display_name}: {error}. "
            "Run `hintmix prepare` on a machine with network access, or set HINTMIX_MIRROR."
        ) from None
