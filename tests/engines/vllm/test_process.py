"""The watchdog that kills vLLM's processes. Needs no vLLM."""

import subprocess
import sys


def test_watchdog_kills_children_after_process_group_is_killed():
    code = (
        "import os, subprocess; from hintmix.engines.vllm.process import start_watchdog;"
        "core = subprocess.Popen(['sleep', '600'], process_group=0);"
        "watchdog = start_watchdog([core.pid]); os.killpg(0, 9)"
    )
    # `sleep` inherits the output pipe, so `run` returns only after it has been killed.
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, process_group=0)
    assert result.returncode == -9
