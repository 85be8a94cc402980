"""Calls a function in a subprocess, so that a crash or a hang becomes an exception."""

import os
import pickle
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from traceback import format_exc

from hintmix.diagnostics.results import Check
from hintmix.errors import HintmixError, format_error

_MAX_LOG_LINES = 200
# A process that is blocked in a GPU driver call may survive SIGKILL.
_KILL_TIMEOUT_SECONDS = 10
_EXCEPTION_MESSAGE = re.compile(r"\b\w+Error: .+")
_CHILD_CODE = f"import sys, {__name__} as module; module.execute_call(sys.argv[1])"


class IsolatedCallError(HintmixError):
    """The function raised an exception, or its process crashed or timed out."""

    def __init__(self, message: str, log: str = "", traceback: str = "") -> None:
        super().__init__(message)
        self.log = log
        self.traceback = traceback

    def make_check(self, name: str, remedy: str) -> Check:
        """Build a failed check that also quotes the first exception in the log.

        vLLM raises a generic error, and only logs the exception of its engine core process.
        """
        detail = str(self)
        first_exception = _EXCEPTION_MESSAGE.search(self.log)
        if first_exception and first_exception[0] not in detail:
            detail = f"{detail.rstrip('.')}. First error in the log: {first_exception[0]}"
        return Check(
            name,
            "failed",
            detail,
            remedy,
            "\n".join((self.log + self.traceback).splitlines()[-_MAX_LOG_LINES:]),
        )


def run_isolated[T](function: Callable[..., T], *arguments: object, timeout: float) -> T:
    """Return `function(*arguments)`, computed in a new process group that is then killed.

    The function, its arguments and its result must be picklable.

    Raises:
        IsolatedCallError: The call raised, crashed, or took more than `timeout` seconds.
    """
    with TemporaryDirectory(prefix="hintmix-doctor-") as directory_name:
        directory = Path(directory_name)
        (directory / "call").write_bytes(pickle.dumps((function, arguments)))
        exit_status = _run_child(directory, timeout)
        if (directory / "result").is_file():
            return pickle.loads((directory / "result").read_bytes())
        log = (directory / "log").read_text("utf-8", "replace")
        if (directory / "error").is_file():
            message, traceback = pickle.loads((directory / "error").read_bytes())
            raise IsolatedCallError(message, log, traceback)
        if exit_status is None:
            message = f"The subprocess exceeded timeout={timeout:g} seconds."
        elif exit_status < 0:
            message = (
                f"The subprocess was killed by signal {-exit_status} "
                f"({signal.strsignal(-exit_status)})."
            )
        else:
            message = f"The subprocess exited with status {exit_status} and no result."
        raise IsolatedCallError(message, log)


def _run_child(directory: Path, timeout: float) -> int | None:
    """Return the child's exit status, or None after a timeout."""
    with (directory / "log").open("wb") as log_file:
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-X", "faulthandler", "-c", _CHILD_CODE, str(directory)],
            stdin=subprocess.PIPE,
            stdout=log_file,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
        )
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        # macOS raises PermissionError for a group that holds only zombies.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_KILL_TIMEOUT_SECONDS)


def execute_call(directory_name: str) -> None:
    """The child's entry point: read `call`, and write `result` or `error` in the directory."""
    Thread(target=_exit_with_parent, daemon=True).start()
    directory = Path(directory_name)
    try:
        function, arguments = pickle.loads((directory / "call").read_bytes())
        file_name, content = "result", pickle.dumps(function(*arguments))
    except Exception as error:
        file_name, content = "error", pickle.dumps((format_error(error), format_exc()))
    (directory / "partial").write_bytes(content)
    (directory / "partial").rename(directory / file_name)


def _exit_with_parent() -> None:
    """Kill this process group when standard input closes, which means that the parent died."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)
