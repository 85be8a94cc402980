"""Tests of the `run` command."""

import json
import re
from pathlib import Path

import pytest

import hintmix


def test_run_prints_prompts_and_saves_cells_that_report_reads(cli, server, words_file):
    arguments = ["--method", "zero-shot,few-shot", "--seeds", 2, "--instruction", "[bold]Go\x1b[2J"]
    result = cli("run", words_file, *server.arguments, *arguments)
    assert result.exit_code == 0
    assert r"Instruction: [bold]Go\x1b[2J" in result.stdout
    assert re.search(r"testing: \d+ requests, .*/s, about 0:00:\d\d left", result.stderr)
    assert "requests" not in result.stdout

    cells = json.loads(cli("report", "runs/words", "--format", "json").stdout)
    assert [(cell["method"], cell["seed"]) for cell in cells] == [
        (method, seed) for seed in (0, 1) for method in ("zero-shot", "few-shot")
    ]
    for cell in cells:
        rows = [json.loads(line) for line in Path(cell["rows"]).read_text().splitlines()]
        even_word_count = sum(int(row["input"].removeprefix("word")) % 2 == 0 for row in rows)
        assert cell["score"] == pytest.approx(10 * even_word_count)
        assert (cell["n"], cell["metric"]) == (10, "exact")
        assert cell["tokens"] == sum(row["prompt_tokens"] + row["output_tokens"] for row in rows)
        assert hintmix.load_prompt(cell["prompt"]).framing == "completion"
        assert {"torch", "transformers", "hintmix"} <= set(cell["provenance"]["libraries"])
        assert cell["provenance"]["hardware"]["cpu"]

    first_score, second_score = (cell["score"] for cell in cells[::2])
    mean = (first_score + second_score) / 2
    deviation = abs(first_score - second_score) / 2**0.5
    assert f"{mean:.1f}±{deviation:.1f}" in cli("report", "runs/words", "runs/words").stdout


def test_run_loads_model_once_for_all_tasks_methods_and_seeds(cli, tiny_model, words_file):
    arguments = ["--method", "zero-shot,ape-demos", "--seeds", 2, "--test", 2, "--validation", 2]
    result = cli("run", words_file, "starter/tickets", "--model", tiny_model, *arguments)
    assert result.exit_code == 0
    assert result.stderr.count("loading") == 1


def test_run_options_override_experiment_file(cli, server, words_file, tmp_path):
    (tmp_path / "sub").mkdir()
    words_file.rename(tmp_path / "sub" / "words.csv")
    (tmp_path / "sub" / "custom.toml").write_text(
        'tasks = ["words.csv"]\nmethods = ["few-shot"]\nseeds = [7]\ntest = 5\n'
        "[settings]\ndemos.count = 4\nlayout.output = 'A:'\n"
    )
    assert cli("run", "sub/custom.toml", *server.arguments, "--set", "demos.count=2").exit_code == 0
    [(cell_directory, cell)] = hintmix.report("runs/custom").done
    prompt = hintmix.load_prompt(cell_directory / "prompt.json")
    assert (cell.seed, cell.n) == (7, 5)
    assert (len(prompt.experts[0].demos), prompt.layout.output) == (2, "A:")
