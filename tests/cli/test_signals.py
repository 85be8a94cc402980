"""Stop signals that arrive while a finalizer runs, where Python ignores exceptions."""

import signal
import subprocess
import sys

import pytest


def restore_sigint():
    """Restore the default SIGINT handler: a shell starts background jobs with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize(
    ("signal_name", "expected_exit_code"), [("SIGTERM", 143), ("SIGINT", -signal.SIGINT)]
)
def test_signal_raised_in_finalizer_stops_process(signal_name, expected_exit_code):
    script = (
        "import signal, time; from hintmix.cli.signals import install_stop_handlers;"
        "install_stop_handlers();"
        f"send_signal = lambda _: signal.raise_signal(signal.{signal_name});"
        "type('SignalOnDelete', (), {'__del__': send_signal})();"
        "time.sleep(20)"
    )
    result = subprocess.run([sys.executable, "-c", script], preexec_fn=restore_sigint)
    assert result.returncode == expected_exit_code
