"""Graceful shutdown on signals.

Schedulers stop a job with SIGTERM, and warn of its time limit with SIGUSR2 (NCCL uses SIGUSR1).
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Timer
from typing import Any

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR2") if hasattr(signal, name)]
_RESEND_DELAY_SECONDS = 0.05


class _SignalExit(SystemExit):
    """Exits with the shell's conventional status for termination by `signal_number`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.signal_number = signal_number


@contextmanager
def handle_stop_signals() -> Iterator[None]:
    """Apply `install_stop_handlers` within the block, and print how to resume after Ctrl-C."""
    previous_handlers = {
        signal_number: signal.getsignal(signal_number) for signal_number in _STOP_SIGNALS
    }
    install_stop_handlers()
    try:
        yield
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to resume.", file=sys.stderr)
        raise
    # Reached only on success: the results are saved, so a signal no longer requires cleanup.
    for signal_number, handler in previous_handlers.items():
        signal.signal(signal_number, handler)


def install_stop_handlers() -> None:
    """Install handlers that raise `SystemExit` on SIGTERM and SIGUSR2.

    The stack then unwinds as on Ctrl-C, which syncs the journal and ends the engine's processes.
    """
    previous_hook = sys.unraisablehook

    def raise_signal_exit(signal_number: int, _frame: Any) -> None:
        # Slurm and the job script may both send a signal. The second must not interrupt cleanup.
        for stop_signal in _STOP_SIGNALS:
            signal.signal(stop_signal, signal.SIG_IGN)
        signal_name = signal.Signals(signal_number).name
        print(f"Stopped by {signal_name}; finished work is saved.", file=sys.stderr)
        raise _SignalExit(signal_number)

    def resend_discarded_signal(unraisable: Any) -> None:
        """Resend a signal whose exception was discarded because it was raised in a `__del__`."""
        if isinstance(unraisable.exc_value, _SignalExit):
            signal_number = unraisable.exc_value.signal_number
            signal.signal(signal_number, raise_signal_exit)
        elif isinstance(unraisable.exc_value, KeyboardInterrupt):
            signal_number = signal.SIGINT
        else:
            previous_hook(unraisable)
            return
        timer = Timer(_RESEND_DELAY_SECONDS, os.kill, (os.getpid(), signal_number))
        timer.daemon = True  # A command that finishes first must not wait for the timer.
        timer.start()

    sys.unraisablehook = resend_discarded_signal
    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, raise_signal_exit)
