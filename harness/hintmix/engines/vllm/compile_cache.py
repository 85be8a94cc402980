"""Gives each worker on a node its own compile cache, which the next worker there reuses."""

import fcntl
import os
import tempfile
from functools import cache
from itertools import count
from pathlib import Path

_JOB_ID_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")
_NODE_TEMP_DIRECTORY = Path("/tmp")


def get_cache_root() -> Path:
    """Return a node-local directory: file locks work there, and compile caches break on NFS."""
    if configured_root := os.environ.get("HINTMIX_COMPILE_CACHE"):
        return Path(configured_root).expanduser()
    # Schedulers often point TMPDIR at a directory that they delete when the job ends.
    is_batch_job = any(name in os.environ for name in _JOB_ID_VARIABLES)
    if is_batch_job and os.access(_NODE_TEMP_DIRECTORY, os.W_OK):
        return _NODE_TEMP_DIRECTORY
    return Path(tempfile.gettempdir())


@cache
def acquire_cache_directory() -> Path:
    """Lock the first cache directory that no running process holds, until this process exits."""
    user_directory = get_cache_root() / f"hintmix-{os.getuid()}"
    user_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A compile cache contains executable code, so no other user may have access to it.
    status = user_directory.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        return Path(tempfile.mkdtemp(prefix="hintmix-"))
    for index in count():
        lock = os.open(user_directory / f"{index}.lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            os.close(lock)
    return user_directory / str(index)
