"""Resolves a model name to a local directory, downloading from the Hugging Face hub if needed."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from hintmix.errors import UsageError, format_error
from hintmix.models.presets import HUB_ID, is_public_name
from hintmix.utils.hashing import hash_file, hash_json
from hintmix.utils.network import TIMEOUT_SECONDS, cap_hub_timeouts, track_host_failures
from hintmix.utils.resources import get_cache_directory
from hintmix.utils.storage import write_atomically

_METADATA_PATTERNS = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.py"]
# Required if the repository has them. huggingface_hub caches a repository's file list, so it can
# detect an interrupted download offline.
_REQUIRED_PATTERNS = [
    "config.json",
    "generation_config.json",
    "tokenizer*.json",
    "chat_template.jinja",
    "modules.json",
    "1_Pooling/*",
]
# Copies of the same weights for other runtimes.
_IGNORED_PATTERNS = ["onnx/*", "openvino/*", "coreml/*", "original/*", "runs/*", "consolidated*"]
_SAFETENSORS_PATTERN = "*.safetensors"
_PYTORCH_WEIGHTS_PATTERN = "pytorch_model*.bin"
_WEIGHT_PATTERNS = (_SAFETENSORS_PATTERN, _PYTORCH_WEIGHTS_PATTERN)
# HF_ENDPOINT may contain credentials, and error messages are stored in logs and run directories.
_URL_CREDENTIALS = re.compile(r"//[^/\s]*@")
# Hashing a large model takes minutes, so the hashes of files of at least this size are cached.
_MIN_CACHED_HASH_BYTES = 1 << 26


def resolve_model_directory(
    name: str, revision: str | None = None, *, require_weights: bool = True
) -> Path:
    """Return the local directory of the model `name`, which is a path or a Hugging Face ID.

    A cached model needs no network access. Without `require_weights`, only the configuration and
    tokenizer files are required and downloaded.
    """
    # Unlike Path.expanduser, os.path.expanduser does not raise if `~x` names no user.
    if (directory := Path(os.path.expanduser(name))).is_dir():  # noqa: PTH111
        return directory.resolve()
    if not HUB_ID.fullmatch(name):
        raise UsageError(
            f"Model {name!r} is not an existing directory or a valid Hugging Face ID. "
            "Check the path."
        )

    from huggingface_hub import HfApi, snapshot_download

    cap_hub_timeouts()
    # None selects huggingface_hub's default cache.
    download_cache = get_cache_directory() / "models" if os.environ.get("HINTMIX_CACHE") else None

    def fetch_snapshot(patterns: list[str], cache_directory: Path | None, *, offline: bool) -> Path:
        return Path(
            snapshot_download(
                name,
                revision=revision,
                cache_dir=cache_directory,
                allow_patterns=patterns,
                ignore_patterns=_IGNORED_PATTERNS,
                local_files_only=offline,
            )
        )

    for cache_directory in dict.fromkeys([download_cache, None]):
        with suppress(OSError):
            directory = fetch_snapshot(_REQUIRED_PATTERNS, cache_directory, offline=True)
            if _is_snapshot_complete(directory, requires_weights=require_weights):
                return directory
    try:
        api = HfApi()
        with track_host_failures(api.endpoint):
            model_info = api.model_info(name, revision=revision, timeout=TIMEOUT_SECONDS)
        patterns = list(_METADATA_PATTERNS)
        if require_weights:
            files = model_info.siblings or []
            has_safetensors = any(file.rfilename.endswith(".safetensors") for file in files)
            patterns.append(_SAFETENSORS_PATTERN if has_safetensors else _PYTORCH_WEIGHTS_PATTERN)
        return fetch_snapshot(patterns, download_cache, offline=False)
    except Exception as error:  # huggingface_hub's HTTP library and its errors vary by version.
        cause = _URL_CREDENTIALS.sub("//***@", " ".join(format_error(error).split()))
        raise UsageError(
            f"Model {name!r} is not a preset, a directory or a cached model, and cannot be "
            f"downloaded ({cause}). Check the name, or run `hintmix prepare` on a machine with "
            "network access."
        ) from None


def complete_snapshot(name: str, directory: Path) -> None:
    """Download the metadata and submodule weights that the cached snapshot `directory` lacks.

    Another tool may have cached only the files that it reads. Failures are ignored, so an offline
    run uses the existing files. After one success, a marker file makes this a no-op.
    """
    revision = get_revision(directory)
    marker_path = get_cache_directory() / "complete" / hash_json([name, revision])[:16]
    if not revision or not is_public_name(name) or marker_path.is_file():
        return
    from huggingface_hub import HfApi, snapshot_download

    with suppress(Exception), track_host_failures((api := HfApi()).endpoint):
        api.model_info(name, revision=revision, timeout=TIMEOUT_SECONDS)
        snapshot_download(
            name,
            revision=revision,
            cache_dir=directory.parents[2],
            allow_patterns=_METADATA_PATTERNS + [f"*/{pattern}" for pattern in _WEIGHT_PATTERNS],
            ignore_patterns=_IGNORED_PATTERNS,
        )
        write_atomically(marker_path, name)


def _is_snapshot_complete(directory: Path, *, requires_weights: bool) -> bool:
    """Return whether an earlier download, by hintmix or another tool, has every required file."""
    if not (directory / "config.json").is_file() or not any(directory.glob("tokenizer*")):
        return False
    if not requires_weights:
        return True
    for index_path in directory.glob("model.safetensors.index.json"):
        shard_names = set(json.loads(index_path.read_bytes())["weight_map"].values())
        return all((directory / shard_name).is_file() for shard_name in shard_names)
    return bool(list_weight_files(directory))


def list_weight_files(directory: Path) -> list[Path]:
    """Return the sorted safetensors files in `directory`, or else its PyTorch weight files."""
    for pattern in _WEIGHT_PATTERNS:
        paths = [path for path in directory.glob(pattern) if "consolidated" not in path.name]
        if paths:
            return sorted(paths)
    return []


def get_revision(directory: Path) -> str | None:
    """Return the commit hash of the hub snapshot `directory`, or None for any other directory."""
    return directory.name if directory.parent.name == "snapshots" else None


def hash_weights(directory: Path) -> str:
    """Hash the contents of the weight files and config.json, independent of their location."""
    paths = list_weight_files(directory) + list(directory.glob("config.json"))
    with ThreadPoolExecutor(max_workers=8) as executor:
        return hash_json(list(executor.map(_hash_model_file, paths)))


def _hash_model_file(path: Path) -> str:
    # In the hub cache, a large file is a symlink to a blob that is named by its SHA-256. The blob
    # may itself be a symlink, so follow only one level.
    blob_path = path.readlink() if path.is_symlink() else path
    if blob_path.parent.name == "blobs" and re.fullmatch(r"[0-9a-f]{64}", blob_path.name):
        return blob_path.name
    resolved_path = path.resolve()
    stat = resolved_path.stat()
    if stat.st_size < _MIN_CACHED_HASH_BYTES:
        return hash_file(resolved_path)
    # Every write changes ctime, which, unlike mtime, cannot be reset.
    cache_key = hash_json(
        [str(resolved_path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    )
    cache_path = get_cache_directory() / "hashes" / cache_key
    if cache_path.is_file():
        return cache_path.read_text()
    digest = hash_file(resolved_path)
    with suppress(OSError):
        write_atomically(cache_path, digest)
    return digest
