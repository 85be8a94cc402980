"""Run the CLI commands that faults are injected into, each in a separate process."""

import multiprocessing
import os
import signal
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from hintmix.cli import main
from hintmix.inference.model import Model
from hintmix.inference.request_keys import compute_request_keys

# Forking after the imports saves seconds per process, and makes faults occur during the work.
_FORKSERVER = multiprocessing.get_context("forkserver")
_FORKSERVER.set_forkserver_preload(
    [
        "hintmix.cli",
        "hintmix.engines.transformers.engine",
        "sentence_transformers",
        "sklearn.cluster",
        "transformers.models.bert.modeling_bert",
        "transformers.models.llama.modeling_llama",
    ]
)
_RESULT_FILENAMES = ("prompt.json", "rows.jsonl", "search.json", "verdict.json", "labelled.csv")
_TIMEOUT_SECONDS = 1800


def _log_completed_requests(key_log_path):
    """Append each request key to `key_log_path` after its completion is consumed and journaled."""
    load = Model.load

    def generate_and_log(engine, requests):
        for index, completion in engine.generate(requests):
            yield index, completion
            with key_log_path.open("a") as file:
                file.write(f"{compute_request_keys([requests[index]])[0]}\n")

    Model.load = lambda model: SimpleNamespace(generate=partial(generate_and_log, load(model)))


def _run_command(arguments, log_path, setup, key_log_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream.fileno())
    _log_completed_requests(key_log_path)
    if setup:
        setup()
    sys.argv = ["hintmix", *map(str, arguments)]
    main()


class CommandProcess:
    def __init__(self, arguments, log_path, setup=None, key_log_path=None):
        self._log_path = log_path
        self._process = _FORKSERVER.Process(
            target=_run_command, args=(arguments, log_path, setup, key_log_path)
        )
        self._process.start()

    def send_signal_after(self, signal_number, delay_seconds):
        """Send `signal_number` after `delay_seconds`; return whether the process was alive."""
        self._process.join(delay_seconds)
        if is_alive := self._process.is_alive():
            os.kill(self._process.pid, signal_number)
        return is_alive

    def assert_exit(self, *exit_codes, expected_output=""):
        """Wait for the process, and check its exit code and output."""
        self.send_signal_after(signal.SIGKILL, _TIMEOUT_SECONDS)
        self._process.join()
        output = self._log_path.read_text(errors="replace") if self._log_path.exists() else ""
        assert self._process.exitcode in exit_codes, (
            f"Exit code {self._process.exitcode}:\n{output}"
        )
        assert "Traceback" not in output, output
        assert expected_output in output, output


@dataclass
class CommandUnderTest:
    """A CLI command, with its duration and result files from a run without faults."""

    name: str
    arguments: list
    work_directory: Path
    output_filename: str = ""
    """The file name to pass as `--out`, if the command does not take a directory."""

    def __post_init__(self):
        self._process_count = 0
        CommandProcess(["--version"], self.work_directory / "version.log").assert_exit(
            0
        )  # Starts the fork server.
        start_time = time.monotonic()
        self.start(directory := self.make_output_directory()).assert_exit(0)
        self.duration_seconds = time.monotonic() - start_time
        self.expected_files = read_result_files(directory)
        assert self.expected_files

    def make_output_directory(self):
        (directory := self.work_directory / f"{self.name}-{self._process_count}").mkdir()
        return directory

    def start(self, directory, setup=None):
        """Start the command with its output in `directory`. The child first calls `setup`."""
        self._process_count += 1
        log_path = self.work_directory / f"{self.name}-{self._process_count}.log"
        if self.output_filename and (directory / self.output_filename).exists():
            get_key_log_path(directory).write_text(
                ""
            )  # `predict` restarts if the output is complete.
        return CommandProcess(
            [*self.arguments, "--out", directory / self.output_filename],
            log_path,
            setup,
            get_key_log_path(directory),
        )

    def assert_resumes(self, directory, check_no_repeats=True):
        """Rerun the command, and assert that its result files equal those of a run without faults.

        If `check_no_repeats`, also assert that no completed request was sent again.
        """
        self.start(directory).assert_exit(0)
        actual_files = read_result_files(directory)
        differing_names = {name for name, _ in actual_files.items() ^ self.expected_files.items()}
        assert not differing_names, f"In {directory}, these files differ: {sorted(differing_names)}"
        assert not [*directory.rglob("*.failed.json"), *directory.glob("*.unfinished")]
        if check_no_repeats:
            keys = get_key_log_path(directory).read_text().split()
            assert len(keys) == len(set(keys)) > 0, (
                f"In {directory}, a completed request was repeated."
            )


def get_key_log_path(directory):
    return directory.with_suffix(".request_keys")


def read_result_files(directory):
    files = (path for name in _RESULT_FILENAMES for path in directory.rglob(name))
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}
