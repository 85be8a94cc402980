"""Atomic file writes, and JSON files with a format version."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import from_json

from hintmix.errors import StorageError, UsageError, make_write_error


def make_temporary_path(path: Path) -> Path:
    """Return a hidden, unique sibling of `path`, so that renaming it to `path` is atomic."""
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


def list_temporary_paths(path: Path) -> list[Path]:
    """Return the temporary paths of processes that are writing `path`, or were killed mid-write."""
    return list(path.parent.glob(f".{path.name}.*.partial"))


@contextmanager
def wrap_write_errors(destination: object) -> Iterator[None]:
    """Convert an `OSError`, such as a full disk, to a `StorageError` that names `destination`."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise make_write_error(destination, error) from error


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block exits without an exception.

    Readers see either the previous file or the complete new one, even after a crash. Missing
    parent directories are created.
    """
    temporary_path = make_temporary_path(path)
    try:
        with wrap_write_errors(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary_path.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_atomically(path: Path, text: str) -> None:
    """Replace `path` with `text`, encoded as UTF-8. See `open_atomic`."""
    with open_atomic(path) as file:
        file.write(text.encode())


def remove_file(path: Path) -> None:
    """Delete `path` if it exists. Raise `StorageError` if it cannot be deleted."""
    with wrap_write_errors(path.parent):
        path.unlink(missing_ok=True)


def write_versioned(
    path: Path, version: int, content: Mapping[str, Any], indent: int | None = 2
) -> None:
    """Atomically write `content` as a JSON object whose first key is `version`."""
    document = {"version": version, **content}
    write_atomically(path, json.dumps(document, indent=indent, ensure_ascii=False) + "\n")


def read_versioned(path: Path, max_version: int) -> dict[str, Any]:
    """Read a file written by `write_versioned`, and return its content without `version`.

    Raises:
        UsageError: The file is unreadable, or its version is not from 1 to `max_version`.
    """
    try:
        document = from_json(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from None
    if not isinstance(document, dict) or "version" not in document:
        raise UsageError(f"{path} was not written by hintmix: it has no version field.")
    version = document.pop("version")
    if version not in range(1, max_version + 1):
        raise UsageError(
            f"{path} has format version {version!r}, but this release supports versions up to "
            f"{max_version}. Upgrade hintmix to read it."
        )
    return document
