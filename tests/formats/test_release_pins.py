"""All ten methods must compute what release 0.3.0 did: cell IDs, request keys and outputs.

The expected files were written by `helpers.stored.write_release_pins` under 0.3.0's code. Never
regenerate them with a later version.
"""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import hintmix
from helpers import stored

pytestmark = pytest.mark.usefixtures("no_slurm")

RELEASE = Path(__file__).parent / "0.3.0"
EXPECTED = RELEASE / "all_methods"
CELL_FILES = ("prompt.json", "rows.jsonl", "search.json", "result.json")
VARIABLE_PROVENANCE_KEYS = ("finished", "libraries", "hardware", "nearest")


class RecordingResponder:
    """`stored.respond_by_seed`, which also records each prompt that reaches the engine."""

    def __init__(self):
        self.prompts = []

    def __call__(self, prompt):
        self.prompts.append(prompt)
        return stored.respond_by_seed(prompt)


def list_cell_ids(run_directory):
    paths = Path(run_directory).glob("cells/*/*/*")
    return sorted(path.relative_to(run_directory).as_posix() for path in paths)


def flatten_json(value, path=""):
    """Map the path of each scalar or empty container to its value."""
    if not isinstance(value, dict | list):
        return {path: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    leaves = {}
    for key, child in children:
        leaves |= flatten_json(child, f"{path}/{key}")
    return leaves or {path: json.dumps(value)}


def read_cell_file(path):
    if path.suffix == ".jsonl":
        return flatten_json([json.loads(line) for line in path.read_text().splitlines()])
    content = json.loads(path.read_text())
    if path.name == "result.json":
        for key in VARIABLE_PROVENANCE_KEYS:
            del content["provenance"][key]
    return flatten_json(content)


def assert_same_cell(actual_directory, expected_directory):
    for name in CELL_FILES:
        # The last digits of float32 centroids and inertias depend on the BLAS library.
        expected = pytest.approx(read_cell_file(expected_directory / name), abs=1e-5)
        assert read_cell_file(actual_directory / name) == expected, expected_directory / name


def assert_same_cells(actual_directory, expected_directory):
    assert list_cell_ids(actual_directory) == list_cell_ids(expected_directory)
    for cell_id in list_cell_ids(expected_directory):
        assert_same_cell(Path(actual_directory, cell_id), expected_directory / cell_id)


def copy_from_release(*names):
    for name in stored.PINNED_TASKS:
        shutil.copy(RELEASE / name, name)
    for name in names:
        shutil.copytree(RELEASE / name, name)


@pytest.fixture(scope="module")
def fresh_run(tmp_path_factory):
    """The `all_methods` run directory, computed from scratch by the current code."""
    directory = tmp_path_factory.mktemp("release_pins")
    with chdir(directory), pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("HINTMIX_CACHE", str(directory / "cache"))
        copy_from_release()
        stored.run_all_methods("all_methods")
    return directory / "all_methods"


def test_cell_ids_are_unchanged(fresh_run):
    assert list_cell_ids(fresh_run) == list_cell_ids(EXPECTED)


def test_journal_keys_and_values_are_unchanged(fresh_run):
    actual, expected = stored.read_journal(fresh_run), stored.read_journal(EXPECTED)
    assert [key for key, _ in actual] == [key for key, _ in expected]
    assert actual == expected


@pytest.mark.parametrize("task", stored.PINNED_TASKS)
@pytest.mark.parametrize("method", stored.ALL_METHODS)
def test_cell_files_are_unchanged(fresh_run, method, task):
    expected_cells = sorted(EXPECTED.glob(f"cells/one/{task}/{method}-seed*"))
    assert expected_cells
    for cell in expected_cells:
        assert_same_cell(fresh_run / cell.relative_to(EXPECTED), cell)


def test_stored_journal_supplies_every_request():
    copy_from_release("all_methods/journal")
    stored.run_all_methods("all_methods", responder := RecordingResponder())
    assert responder.prompts == []
    assert_same_cells("all_methods", EXPECTED)


def test_interrupted_run_resumes_without_repeating_a_request():
    copy_from_release("interrupted")
    report = hintmix.report("interrupted")
    assert sorted(summary.method for _, summary in report.done) == ["mop", "zero-shot"]
    assert [cell.method for cell in report.missing] == ["autohint"]
    old_keys = [key for key, _ in stored.read_journal("interrupted")]
    new_keys = (RELEASE / "resumed/new_journal_keys.txt").read_text().split()

    stored.run_resumable_grid("interrupted", responder := RecordingResponder())

    entries = stored.read_journal("interrupted")
    assert [key for key, _ in entries] == sorted(old_keys + new_keys)
    # A completion is stored as a list, and a clustering as an object.
    request_count = sum(key in new_keys and isinstance(value, list) for key, value in entries)
    assert len(responder.prompts) == request_count > 0
    assert_same_cells("interrupted", RELEASE / "resumed")


def test_uninterrupted_run_equals_the_resumed_run():
    copy_from_release()
    stored.run_resumable_grid("uninterrupted")
    assert_same_cells("uninterrupted", RELEASE / "resumed")


def test_early_stop_keys_are_unchanged():
    copy_from_release()
    stored.run_with_early_stopping("early_stopping")
    expected = stored.read_journal(RELEASE / "early_stopping")
    assert any(stopped_early for _, (_, _, _, stopped_early, _) in expected)
    assert stored.read_journal("early_stopping") == expected
    assert_same_cells("early_stopping", RELEASE / "early_stopping")
