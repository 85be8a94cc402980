"""Cell statuses of a run without Slurm, which come from heartbeats."""

import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import hintmix


@pytest.mark.parametrize(
    ("signal_number", "expected_exit_code", "expected_state"),
    [
        (signal.SIGTERM, 128 + signal.SIGTERM, "missing"),
        (signal.SIGUSR2, 128 + signal.SIGUSR2, "missing"),
        (signal.SIGKILL, -signal.SIGKILL, "failed"),
    ],
)
def test_status_tracks_local_run_before_and_after_signal(
    server, words_file, signal_number, expected_exit_code, expected_state
):
    original_respond = server.respond
    request_blocked, signal_sent = threading.Event(), threading.Event()

    def respond(prompt):
        if len(server.bodies) == 4:
            request_blocked.set()
            signal_sent.wait(60)
        return original_respond(prompt)

    server.respond = respond
    arguments = ["run", words_file, "--method", "ape", "--set", "server.concurrency=1"]
    command = [sys.executable, "-m", "hintmix", *map(str, arguments + server.arguments)]
    with subprocess.Popen(command) as process:
        assert request_blocked.wait(120)
        assert hintmix.status("runs/words")[0][1].state == "running"
        process.send_signal(signal_number)
        signal_sent.set()
    assert process.returncode == expected_exit_code
    assert hintmix.status("runs/words")[0][1].state == expected_state
    [journal_path] = Path("runs/words").glob("journal/*/*.log")
    assert len(journal_path.read_text().splitlines()) > 3
