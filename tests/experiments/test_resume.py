"""Resuming a run after signals, write failures, concurrent workers and configuration changes."""

import itertools
import json
import resource
import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest

import hintmix
from helpers.fakes import is_proposal

GRID_ARGUMENTS = [
    "--method",
    "zero-shot,few-shot,ape-demos",
    "--seeds",
    "2",
    "--instruction",
    "Add an x.",
]


def start_run_process(server, words_file, output_directory, *extra_arguments, **options):
    arguments = [
        "run",
        words_file,
        *GRID_ARGUMENTS,
        *server.arguments,
        "--out",
        output_directory,
        *extra_arguments,
    ]
    command = [sys.executable, "-m", "hintmix", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def restore_sigint():
    """Restore the default SIGINT handler: a shell starts background jobs with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def read_cell_files(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes()
        for name in ("prompt.json", "rows.jsonl", "search.json")
        for path in directory.glob(f"cells/*/*/[!.]*/{name}")
    }


def count_journal_entries(directory):
    return sum(path.read_bytes().count(b"\n") - 1 for path in directory.glob("journal/*/*.log"))


@pytest.fixture
def complete_run(cli, server, words_file):
    """Return a function that completes the grid in-process and returns the request count."""

    def run_grid(output_directory, *extra_arguments):
        server.bodies.clear()
        result = cli(
            "run",
            words_file,
            *GRID_ARGUMENTS,
            *server.arguments,
            "--out",
            output_directory,
            *extra_arguments,
        )
        assert result.exit_code == 0, result.stderr
        return len(server.bodies)

    return run_grid


def test_finished_run_sends_no_requests(complete_run, tmp_path):
    assert complete_run(tmp_path / "out") > 300
    assert complete_run(tmp_path / "out") == 0
    assert len(read_cell_files(tmp_path / "out")) == 6 * 3


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGINT])
def test_resume_repeats_no_journaled_request_after_signal_and_torn_write(
    complete_run, server, words_file, tmp_path, stop_signal
):
    request_count = complete_run(tmp_path / "expected")
    default_respond, request_counter = server.respond, itertools.count()

    def respond(prompt):
        if next(request_counter) == request_count // 2:
            process.send_signal(stop_signal)
        return default_respond(prompt)

    server.respond = respond
    extra_arguments = "--set", "server.concurrency=2"
    process = start_run_process(
        server, words_file, tmp_path / "out", *extra_arguments, preexec_fn=restore_sigint
    )
    _, stderr = process.communicate(timeout=120)
    assert process.returncode in (-signal.SIGKILL, 130)
    assert b"Traceback" not in stderr
    [journal] = (tmp_path / "out").glob("journal/*/*.log")
    journal.write_bytes(journal.read_bytes()[:-5])

    entry_count = count_journal_entries(tmp_path / "out")
    assert request_count // 2 - 4 <= entry_count < request_count
    assert complete_run(tmp_path / "out") == request_count - entry_count
    assert read_cell_files(tmp_path / "out") == read_cell_files(tmp_path / "expected")


def test_run_stops_and_resumes_when_journal_write_fails(complete_run, server, words_file, tmp_path):
    request_count = complete_run(tmp_path / "expected")
    process = start_run_process(
        server,
        words_file,
        tmp_path / "out",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000)),
    )
    _, stderr = process.communicate(timeout=120)
    assert process.returncode == 1
    assert b"Cannot write to the journal" in stderr
    assert b"Traceback" not in stderr
    entry_count = count_journal_entries(tmp_path / "out")
    assert complete_run(tmp_path / "out") == request_count - entry_count < request_count
    assert read_cell_files(tmp_path / "out") == read_cell_files(tmp_path / "expected")


def test_concurrent_workers_produce_same_files_as_one_worker(
    complete_run, server, words_file, tmp_path
):
    complete_run(tmp_path / "expected")
    default_respond, barrier, request_counter = (
        server.respond,
        threading.Barrier(2),
        itertools.count(),
    )

    def respond(prompt):
        if next(request_counter) < 2:
            barrier.wait(100)
        return default_respond(prompt)

    server.respond = respond
    serial_arguments = ("--set", "server.concurrency=1")
    workers = [
        start_run_process(server, words_file, tmp_path / "out", *serial_arguments) for _ in range(2)
    ]
    assert len({worker.communicate(timeout=120)[0] for worker in workers}) == 1
    assert [worker.returncode for worker in workers] == [0, 0]
    assert len(list((tmp_path / "out").glob("journal/*/*.log"))) == 2
    assert read_cell_files(tmp_path / "out") == read_cell_files(tmp_path / "expected")


def test_engine_error_fails_only_affected_cells_and_is_retried(
    cli, complete_run, server, words_file, tmp_path
):
    default_respond = server.respond
    server.respond = lambda prompt: (
        (500, {"error": "boom"}) if is_proposal(prompt) else default_respond(prompt)
    )
    result = cli("run", words_file, *GRID_ARGUMENTS, *server.arguments, "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert "ape-demos, seed 1: " in result.stdout
    report = hintmix.report(tmp_path / "out")
    assert Counter(cell.method for _, cell in report.done) == {"zero-shot": 2, "few-shot": 2}
    assert ["boom" in cause for _, cause in report.failed] == [True, True]

    server.respond = default_respond
    complete_run(tmp_path / "out")
    complete_run(tmp_path / "expected")
    assert read_cell_files(tmp_path / "out") == read_cell_files(tmp_path / "expected")
    assert not list((tmp_path / "out").rglob("*.failed.json"))


def test_changed_settings_add_cells_and_keep_existing_results(cli, complete_run, tmp_path):
    complete_run(output_directory := tmp_path / "out")
    original_files = read_cell_files(output_directory)
    complete_run(output_directory, "--set", "demos.count=1")
    complete_run(output_directory, "--test", "4", "--method", "zero-shot")
    assert original_files.items() <= read_cell_files(output_directory).items()

    cells = json.loads(cli("report", output_directory, "--format", "json").stdout)
    assert Counter((cell["method"], cell["n"]) for cell in cells)["zero-shot", 10] == 2
    table = cli("report", output_directory).stdout
    for label in ("few-shot (demos.count=1)", "few-shot (demos.count=default)", "csv (test=4)"):
        assert label in table


def test_changed_metric_repeats_no_request(complete_run, server, tmp_path):
    complete_run(tmp_path / "out")
    complete_run(tmp_path / "out", "--metric", "f1")
    assert len(server.prompts) == len(set(server.prompts))
    metrics = Counter(cell.metric for _, cell in hintmix.report(tmp_path / "out").done)
    assert metrics == {"exact": 6, "f1": 6}


def test_changed_data_does_not_reuse_results(complete_run, words_file, tmp_path):
    complete_run(tmp_path / "out")
    words_file.write_text(words_file.read_text().replace("x\n", "y\n"))
    complete_run(tmp_path / "out")
    assert [cell.score for _, cell in hintmix.report(tmp_path / "out").done][6:] == [0] * 6
