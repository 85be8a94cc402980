"""Published scores in experiment files and reports."""

import json
from pathlib import Path

import pytest

from hintmix.experiments.config import list_bundled_experiments, resolve_experiment


@pytest.mark.parametrize("name", [name for name in list_bundled_experiments() if "-table" in name])
def test_paper_experiment_has_published_score_for_every_cell(name):
    experiment = resolve_experiment([name], {})
    assert set(experiment.reference) == set(experiment.tasks)
    assert {tuple(row) for row in experiment.reference.values()} == {experiment.methods}


def test_report_includes_published_scores(cli, server, words_file):
    Path("experiment.toml").write_text(
        'tasks = ["words.csv"]\nmethods = ["zero-shot", "few-shot"]\n'
        '[reference."words.csv"]\nfew-shot = { score = 12.34, deviation = 1 }\n'
    )
    assert cli("run", "experiment.toml", *server.arguments).exit_code == 0
    heading, _, row = cli("report", "runs/experiment").stdout.splitlines()[1:4]
    assert dict(zip(heading.split(), row.split(), strict=True))["paper"] == "12.3"
    cells = json.loads(cli("report", "runs/experiment", "--format", "json").stdout)
    assert [cell["reference"] and cell["reference"]["deviation"] for cell in cells] == [None, 1]
