"""Atomic writes and versioned JSON files."""

import pytest

from hintmix.errors import StorageError, UsageError
from hintmix.utils import storage


def test_open_atomic_replaces_file_only_when_block_exits(tmp_path):
    path = tmp_path / "new_directory" / "file"
    storage.write_atomically(path, "old")
    with storage.open_atomic(path) as file:
        file.write(b"new")
        assert path.read_text() == "old"
        assert len(storage.list_temporary_paths(path)) == 1
    assert path.read_text() == "new"
    assert storage.list_temporary_paths(path) == []


def test_open_atomic_preserves_file_when_block_raises(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(RuntimeError), storage.open_atomic(path) as file:
        file.write(b"new")
        raise RuntimeError
    assert path.read_text() == "old"
    assert storage.list_temporary_paths(path) == []


def test_write_atomically_raises_storage_error_when_parent_is_file(tmp_path):
    (tmp_path / "not_a_directory").touch()
    with pytest.raises(StorageError, match="not_a_directory"):
        storage.write_atomically(tmp_path / "not_a_directory" / "file", "")


@pytest.mark.parametrize("version", [1, 2])
def test_read_versioned_returns_content_when_version_is_supported(tmp_path, version):
    storage.write_versioned(tmp_path / "file.json", version, {"name": "café"})
    assert storage.read_versioned(tmp_path / "file.json", max_version=2) == {"name": "café"}


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"version": 3}', "version 3.* up to 2"), ("{}", "no version field"), ("{", "Cannot read")],
)
def test_read_versioned_raises_when_file_is_newer_or_invalid(tmp_path, text, message):
    (tmp_path / "file.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        storage.read_versioned(tmp_path / "file.json", max_version=2)
