"""An append-only cache of completions, and of other results that are costly or not reproducible.

Each process writes its own file, so no lock is needed and network file systems are safe.
A line is `CRC KEY JSON`. A torn or corrupt line is ignored, and its value is recomputed.
"""

import json
import logging
import os
import secrets
import time
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

from pydantic import ValidationError

from hintmix.errors import StorageError, UsageError, make_write_error
from hintmix.utils.config import parse_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
_HEADER_KEY = "header"
# json.dumps takes longer to create this encoder than to serialize a short entry.
_serialize = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@dataclass
class _JournalHeader:
    version: int
    tasks: frozenset[str] = frozenset()


class Journal:
    def __init__(self, directory: Path | None = None, task_names: Set[str] = frozenset()) -> None:
        """Read the files in `directory`. Without one, the journal is only in memory.

        With `task_names`, files that were written only for other tasks are skipped, so that a shard
        of a large experiment does not hold every other shard's entries in memory.
        """
        self._task_names = task_names
        self._directory = directory
        self._file_descriptor: int | None = None
        self._entries: dict[str, str] = {}
        for path in sorted(directory.glob("*.log")) if directory else ():
            self._read_file(path)

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def __setitem__(self, key: str, value: Any) -> None:
        """Append an entry, unless `key` has one. On return, it survives a kill of the process."""
        if key in self._entries:
            return
        payload = _serialize(value)
        if self._directory:
            try:
                if self._file_descriptor is None:
                    self._create_file(self._directory)
                self._append_line(key, payload)
            except OSError as error:
                raise self._make_write_error(error) from error
        self._entries[key] = payload

    def read[T](self, key: str, entry_type: type[T]) -> T:
        """Return the entry of `key`, validated as `entry_type`."""
        return self._parse_entry(key, self._entries[key], entry_type)

    def make_corruption_error(self, key: str) -> UsageError:
        """Return the error for an entry that has a valid checksum but an invalid value."""
        return UsageError(
            f"Journal entry {key!r} in {self._directory} is invalid. Delete the directory; its "
            "requests will be recomputed."
        )

    def sync(self) -> None:
        """Flush to disk, so that the entries survive a crash of the machine."""
        try:
            if self._file_descriptor is not None:
                os.fsync(self._file_descriptor)
        except OSError as error:
            raise self._make_write_error(error) from error

    def close(self) -> None:
        if self._file_descriptor is not None:
            try:
                self.sync()
            finally:
                os.close(self._file_descriptor)
                self._file_descriptor = None

    def _create_file(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        # Names sort by creation time, so that all readers agree on which entry came first.
        path = directory / f"{time.time_ns()}-{secrets.token_hex(4)}.log"
        self._file_descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        header = {"version": FORMAT_VERSION, "tasks": sorted(self._task_names)}
        self._append_line(_HEADER_KEY, _serialize(header))

    def _append_line(self, key: str, payload: str) -> None:
        assert self._file_descriptor is not None
        body = f"{key} {payload}\n".encode()
        line = b"%08x %s" % (crc32(body), body)
        while line:
            line = line[os.write(self._file_descriptor, line) :]

    def _make_write_error(self, error: OSError) -> StorageError:
        return make_write_error(f"the journal in {self._directory}", error)

    def _read_file(self, path: Path) -> None:
        corrupt_count = 0
        with path.open("rb") as file:
            for line in file:
                body = line[9:]
                if line[:9] != b"%08x " % crc32(body):
                    if line.endswith(b"\n"):  # A torn last line is normal after a kill.
                        corrupt_count += 1
                    continue
                key, _, payload = body[:-1].decode(errors="replace").partition(" ")
                if key != _HEADER_KEY:
                    self._entries.setdefault(key, payload)
                elif not self._matches_tasks(path, payload):
                    return
        if corrupt_count:
            log.warning("%s has %d corrupt lines, which will be recomputed.", path, corrupt_count)

    def _matches_tasks(self, path: Path, header_payload: str) -> bool:
        header = self._parse_entry(_HEADER_KEY, header_payload, _JournalHeader)
        if header.version not in range(1, FORMAT_VERSION + 1):
            raise UsageError(
                f"{path} has format version {header.version}. Upgrade hintmix to read it."
            )
        return not self._task_names or not self._task_names.isdisjoint(header.tasks)

    def _parse_entry[T](self, key: str, payload: str, entry_type: type[T]) -> T:
        try:
            return parse_json(entry_type, payload)
        except ValidationError:
            raise self.make_corruption_error(key) from None
