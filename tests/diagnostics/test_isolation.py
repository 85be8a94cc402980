import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from hintmix.diagnostics.isolation import IsolatedCallError, run_isolated

TIMEOUT = 120


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_run_isolated_returns_result_from_another_process():
    assert run_isolated(os.getppid, timeout=TIMEOUT) == os.getpid()


@pytest.mark.parametrize(
    ("function", "argument", "expected_message"),
    [
        (int, "text", "ValueError: invalid literal"),
        (signal.raise_signal, signal.SIGKILL, "killed by signal 9"),
        (os._exit, 3, "exited with status 3"),
    ],
)
def test_run_isolated_reports_failure(function, argument, expected_message):
    with pytest.raises(IsolatedCallError, match=expected_message):
        run_isolated(function, argument, timeout=TIMEOUT)


def test_run_isolated_reports_timeout():
    with pytest.raises(IsolatedCallError, match=r"timeout=0\.5 seconds"):
        run_isolated(signal.pause, timeout=0.5)


def test_run_isolated_kills_descendants():
    run_isolated(os.system, "sleep 600 & echo $! > pid", timeout=TIMEOUT)
    wait_until(lambda: has_exited(int(Path("pid").read_text())))


def test_subprocess_exits_when_parent_is_killed():
    code = (
        "import os; from hintmix.diagnostics.isolation import run_isolated; "
        "run_isolated(os.system, 'echo $$ > partial; mv partial pid; exec sleep 600', timeout=600)"
    )
    environment = os.environ | {"TMPDIR": str(Path.cwd())}
    with subprocess.Popen([sys.executable, "-c", code], env=environment) as parent:
        try:
            wait_until(Path("pid").exists)
        finally:
            parent.kill()
    wait_until(lambda: has_exited(int(Path("pid").read_text())))


def test_make_check_quotes_first_exception_in_log(capfd):
    code = "print('(core) ValueError: No memory for the KV cache'); raise OSError('See above.')"
    with pytest.raises(IsolatedCallError) as raised:
        run_isolated(exec, code, timeout=TIMEOUT)
    check = raised.value.make_check("engine", "Retry.")
    assert check.detail == (
        "OSError: See above. First error in the log: ValueError: No memory for the KV cache"
    )
    assert "Traceback" in check.log
    assert capfd.readouterr() == ("", "")


def test_make_check_does_not_quote_chained_exception():
    code = "try: {}['key']\nexcept KeyError: raise OSError('No driver.')"
    with pytest.raises(IsolatedCallError) as raised:
        run_isolated(exec, code, timeout=TIMEOUT)
    assert raised.value.make_check("cuml", "Retry.").detail == "OSError: No driver."
