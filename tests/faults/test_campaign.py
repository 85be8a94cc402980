"""A short fault-injection campaign."""

import subprocess
import sys
from pathlib import Path


def test_results_are_unchanged_after_sigkill_concurrent_run_and_engine_crash(real_encoder):
    command = [sys.executable, "-m", "faults.campaign", "--kills", "3", "--only", "sigkill"]
    command += ["concurrent_run", "engine_crash"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.stdout.count(": passed") == 3, result.stderr
