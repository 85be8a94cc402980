"""Make a directory full or read-only: with tmpfs as root, otherwise with rlimit and chmod."""

import os
import resource
import subprocess
from contextlib import contextmanager
from functools import partial


def _run_mount(*arguments):
    return not subprocess.run(["mount", *map(str, arguments)], capture_output=True).returncode


class TmpfsDisk:
    """A tmpfs mount. `limit_size` returns a setup function for the child process, or None."""

    def __init__(self, directory):
        self.directory = directory

    def limit_size(self, kilobytes):
        assert _run_mount("-o", f"remount,size={kilobytes}k", self.directory)

    def make_read_only(self):
        assert _run_mount("-o", "remount,ro", self.directory)

    def restore(self):
        assert _run_mount("-o", "remount,rw,size=1g", self.directory)


class UnprivilegedDisk(TmpfsDisk):
    """An ordinary directory, for users who cannot mount."""

    def limit_size(self, kilobytes):
        # RLIMIT_FSIZE limits the size of each file, not the total.
        return partial(resource.setrlimit, resource.RLIMIT_FSIZE, (kilobytes * 100,) * 2)

    def make_read_only(self):
        subprocess.run(["chmod", "-R", "a-w", self.directory], check=True)

    def restore(self):
        subprocess.run(["chmod", "-R", "u+w", self.directory], check=True)


@contextmanager
def open_disk(directory):
    """Yield a `TmpfsDisk` mounted at `directory` if possible, else an `UnprivilegedDisk`."""
    if os.geteuid() or not _run_mount("-t", "tmpfs", "none", directory):
        yield UnprivilegedDisk(directory)
        return
    try:
        yield TmpfsDisk(directory)
    finally:
        subprocess.run(["umount", directory], check=True)
