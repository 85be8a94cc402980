"""Files stored by every earlier release must remain readable.

Each subdirectory was written by `helpers.stored` under the release that it is named after.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

import hintmix
from helpers import stored
from helpers.fakes import make_fake_model
from helpers.stored import METHODS, RELEASES, make_named_model, respond, write_run

pytestmark = pytest.mark.usefixtures("no_slurm")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def run_directory(request, tmp_path):
    """Copy a release's files to the working directory, and yield its run directory."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    with stored.mock_dependencies():
        yield Path("run")


@pytest.fixture(params=RELEASES[1:], ids=lambda path: path.name)
def release_files(request, tmp_path):
    """Like `run_directory`, but without 0.1.0, which stored only cells, plans and a journal."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    with stored.mock_dependencies():
        yield


def test_report_renders_stored_run_in_every_format(cli, run_directory):
    cells = json.loads(cli("report", run_directory, "--format", "json").stdout)
    assert sorted((cell["method"], cell["score"]) for cell in cells) == [
        (method, 100) for method in sorted(METHODS)
    ]
    for format in ("table", "csv", "markdown", "latex", "html"):
        assert (
            "autohint" in cli("report", run_directory, "--format", format, "--metric", "f1").stdout
        )


def test_stored_prompts_predict(run_directory):
    prompts = [hintmix.load_prompt(path) for path in run_directory.glob("cells/*/*/*/prompt.json")]
    outputs = [prompt.predict(make_fake_model(respond), ["new"]) for prompt in prompts]
    assert outputs == [["newx"]] * 3


def test_optimize_reuses_stored_cells_and_journal(run_directory):
    model, cells = make_fake_model(respond), sorted(run_directory.glob("cells/*/*/*"))
    stored_results = write_run(run_directory, model)
    assert sorted(run_directory.glob("cells/*/*/*")) == cells
    shutil.rmtree(run_directory / "cells")
    assert [result.rows for result in write_run(run_directory, model)] == [
        result.rows for result in stored_results
    ]
    assert not model.engine.start_count


def test_report_accepts_bom_integer_ids_and_lone_surrogates(run_directory):
    cell_directory, cell = hintmix.report(run_directory).done[0]
    (cell_directory / "prompt.json").write_text(
        (cell_directory / "prompt.json").read_text(), "utf-8-sig"
    )
    rows = [json.loads(line) for line in (cell_directory / "rows.jsonl").read_text().splitlines()]
    edited_lines = (json.dumps(row | {"id": 7, "output": "cut \ud83d"}) for row in rows)
    (cell_directory / "rows.jsonl").write_text("\n".join(edited_lines))
    assert cell.method in hintmix.render(hintmix.report(run_directory), "html")


def test_verdict_is_recomputed_from_stored_journal(release_files):
    def read_verdict():
        text = Path("optimized/verdict.json").read_text()
        verdict = json.loads(text, parse_float=lambda digits: round(float(digits), 4))
        del verdict["advice"]  # Its wording may change between releases.
        return verdict

    expected = read_verdict()
    shutil.rmtree("optimized/cells")
    assert stored.write_verdict(model := make_named_model("one")).prompt.label_offsets
    assert read_verdict() == expected
    assert not model.engine.start_count


def test_predict_resumes_from_stored_journal(release_files):
    assert stored.predict_file(model := make_named_model("one")) == {"": 16}
    assert "15,odd,odd," in Path("labelled.csv").read_text()
    assert not model.engine.start_count


def test_stored_failures_heartbeats_references_and_transfers_are_read(release_files):
    statuses = {cell.method: status for cell, status in hintmix.status("grid")}
    assert "ZeroDivisionError" in statuses["zero-shot"].cause
    assert statuses["knn"].state == "running" or "on node1" in statuses["knn"].cause
    report = hintmix.report("grid")
    assert [reference.score for reference in report.references.values()] == [50]
    assert [(transfer.model, transfer.score) for transfer in report.transfers] == [("two", 100)]


def test_work_runs_stored_submission(cli, release_files):
    [submission] = Path("grid").glob("submissions/*")
    assert cli("work", submission, 0).exit_code == 0
    assert {cell.method for _, cell in hintmix.report("grid").done} == {"mop", "few-shot"}


def test_latest_release_has_current_version_of_every_format():
    def collect_versions(directory):
        return {
            (
                path.relative_to(directory).parts[:2],
                path.name if len(path.stem) < 12 else "",
                version,
            )
            for path in directory.rglob("*.*")
            if path.suffix in (".json", ".log")
            for version in re.findall(r'"version": ?(\d+)', path.read_text())
            if "unfinished" not in str(path)
            if path.relative_to(directory).parts[0] not in stored.PINNED_DIRECTORIES
        }

    stored.write_all_formats()
    assert collect_versions(Path()) == collect_versions(RELEASES[-1])
