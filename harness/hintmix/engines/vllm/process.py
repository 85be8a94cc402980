"""Tracks vLLM's child processes, so that none outlives the engine or this process."""

import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from types import ModuleType

import psutil

_EXIT_TIMEOUT_SECONDS = 60


class ProcessTree:
    """The processes that vLLM started, and their descendants."""

    def __init__(self, children: Iterable[BaseProcess]) -> None:
        self._children = list(children)
        self._watchdog = start_watchdog(process.pid for process in self.list_processes())

    def list_processes(self) -> list[psutil.Process]:
        """Return the children that still exist, and their descendants."""
        processes = []
        for child in self._children:
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(child.pid)
                processes += [process, *process.children(recursive=True)]
        return processes

    @contextmanager
    def reap_on_exit(self) -> Iterator[None]:
        """After the body has shut vLLM down, wait for its processes and kill any that remain."""
        processes = self.list_processes()
        try:
            yield
            # vLLM does not wait for the processes that it ends, and the next model needs memory.
            for child in self._children:
                child.join(_EXIT_TIMEOUT_SECONDS)
        finally:
            self._watchdog.kill()
            self._watchdog.communicate()
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(processes, _EXIT_TIMEOUT_SECONDS)


def start_watchdog(pids: Iterable[int]) -> subprocess.Popen[bytes]:
    """Start a shell that kills `pids` when its stdin closes, even if this process gets SIGKILL."""
    return subprocess.Popen(
        ["/bin/sh", "-c", 'read _; kill -KILL "$@"', "sh", *map(str, pids)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # A signal to this process's group, as from `timeout` or Ctrl-C, must not end it first.
        process_group=0,
    )


@contextmanager
def hide_main_module() -> Iterator[None]:
    """Prevent spawned processes from running the user's script again as `__mp_main__`."""
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module
