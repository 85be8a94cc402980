"""Heartbeat files, which tell processes on any node which cells another process is running."""

import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from hintmix.errors import UsageError
from hintmix.results.run_directory import RunDirectory
from hintmix.results.schema import CellId
from hintmix.utils.config import StrictModel
from hintmix.utils.storage import read_versioned, remove_file, write_versioned

FORMAT_VERSION = 1
_HEARTBEAT_INTERVAL_SECONDS = 30
# NFS may cache a file's modification time for a minute.
_HEARTBEAT_TIMEOUT_SECONDS = 180


class Heartbeat(StrictModel):
    """A process removes its file on exit, so a stale one means that the process was killed."""

    cells: frozenset[str]
    """The `folder` of each cell."""
    host: str
    pid: int
    job: str | None
    """The name of its Slurm job array."""


@contextmanager
def maintain_heartbeat(
    run_directory: RunDirectory, cells: Sequence[CellId], slurm_job: str | None
) -> Iterator[None]:
    """Keep a heartbeat file for `cells` up to date, after removing their stale ones."""
    cell_paths = frozenset(cell.folder for cell in cells)
    for path, heartbeat, is_alive in read_heartbeats(run_directory):
        if not is_alive and heartbeat.cells & cell_paths:
            remove_file(path)
    path = run_directory.paths.heartbeats / f"{secrets.token_hex(8)}.json"
    heartbeat = Heartbeat(
        cells=cell_paths, host=socket.gethostname(), pid=os.getpid(), job=slurm_job
    )
    write_versioned(path, FORMAT_VERSION, heartbeat.model_dump(mode="json"), indent=None)
    stop_event = threading.Event()

    def touch_periodically() -> None:
        while not stop_event.wait(_HEARTBEAT_INTERVAL_SECONDS):
            with suppress(OSError):
                os.utime(path)

    threading.Thread(target=touch_periodically, daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()
        remove_file(path)


def read_heartbeats(run_directory: RunDirectory) -> Iterator[tuple[Path, Heartbeat, bool]]:
    """Yield each heartbeat's path and contents, and whether its process is alive."""
    for path in run_directory.paths.heartbeats.glob("*.json"):
        try:
            heartbeat = Heartbeat.parse(read_versioned(path, FORMAT_VERSION), path)
            age_seconds = time.time() - path.stat().st_mtime
        except (UsageError, FileNotFoundError):
            continue  # Its process has just exited.
        is_alive = age_seconds < _HEARTBEAT_TIMEOUT_SECONDS
        if is_alive and heartbeat.host == socket.gethostname():
            is_alive = _is_process_running(heartbeat.pid)
        yield path, heartbeat, is_alive


def _is_process_running(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
