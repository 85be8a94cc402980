"""`optimize`: its result, its baseline comparison, its budget and the files that it writes."""

import json
import re
from pathlib import Path
from zlib import crc32

import pytest

import hintmix
from helpers.fakes import (
    get_demo_inputs,
    get_last_input,
    make_fake_model,
    make_word_task,
    respond_correctly,
)
from hintmix.core.task import SplitSizes
from hintmix.models import hub


def test_usage_counts_tokens_of_cache_hits(tmp_path):
    model = make_fake_model(respond_correctly)
    options = {"framing": "completion", "out": tmp_path}
    first = hintmix.optimize(make_word_task(), model, "ape", **options).summary
    sent_token_count = sum(len(request.prompt_token_ids) for request in model.engine.requests)
    assert (
        first.usage["search"].prompt_tokens + first.usage["test"].prompt_tokens == sent_token_count
    )
    second = hintmix.optimize(make_word_task(), model, "ape-demos", **options).summary
    assert model.engine.calls[-1] == 10
    assert second.usage["search"] == first.usage["search"]


def test_optimize_returns_same_result_when_loaded_from_disk(tmp_path):
    first, second = (
        hintmix.optimize(
            make_word_task(),
            make_fake_model(respond_correctly),
            "ape",
            framing="chat",
            out=tmp_path,
        )
        for _ in range(2)
    )
    assert first == second


@pytest.mark.parametrize(
    ("answers", "metric"),
    [
        (["spam", "Ham", "ham."], "choice"),
        ([f"{n}.5" for n in range(60)], "number"),
        ([f"{n + 1},5" for n in range(60)], "exact"),
        ([f"{n:03}" for n in range(60)], "exact"),
        ([f"a rather long answer that goes on for {n} words" for n in range(60)], "rouge-l"),
    ],
)
def test_optimize_infers_metric_from_answers(answers, metric):
    table = [{"text": f"row {n}", "label": answers[n % len(answers)]} for n in range(60)]
    result = hintmix.optimize(table, make_fake_model(respond_correctly), "few-shot", framing="chat")
    assert result.summary.metric == metric
    assert len(result.prompt.labels) == 2 * (metric == "choice")


@pytest.fixture
def checksum_encoder(mock_encoder):
    mock_encoder(lambda text: [crc32(text.encode()) % 100, len(text)])


def respond_correctly_with_demos(prompt):
    is_task_prompt = prompt.endswith("Output:")
    return f" {get_last_input(prompt)}x" if is_task_prompt and get_demo_inputs(prompt) else " Eh."


def test_optimize_recommends_new_prompt_when_gain_is_significant(
    cli, server, words_file, checksum_encoder
):
    server.respond = respond_correctly_with_demos
    command = "optimize", words_file, *server.arguments, "--instruction", "Add x.", "--out", "out"
    result = cli(*command)
    assert result.exit_code == 0, result.stderr
    assert "Inferred the metric `exact`" in result.stderr
    assert re.search(r"your prompt +0\.0 +\d+ +\+100\.0 +\+77\.4 to \+100\.0", result.stdout)
    assert "Use the new prompt" in result.stdout
    assert "not significantly better than plain few-shot" in result.stdout

    verdict = json.loads(Path("out/verdict.json").read_text())
    assert (verdict["version"], verdict["better"], verdict["n"]) == (1, True, 10)
    assert [prompt_score["score"] for prompt_score in verdict["prompts"]] == [0, 100, 100]
    assert "Instruction: Add x." in Path("out/prompt.md").read_text()
    assert len(hintmix.report("out").done) == 3

    request_count = len(server.prompts)
    assert cli(*command).stdout == result.stdout
    assert len(server.prompts) == request_count


def test_optimize_recommends_user_prompt_without_gain(cli, server, words_file, checksum_encoder):
    result = cli("optimize", words_file, *server.arguments, "--instruction", "Add x.", "--out", "o")
    assert "keep your prompt" in result.stdout
    user_prompt_path = re.search(r"use (\S+prompt\.json)", result.stdout)[1]
    assert hintmix.load_prompt(user_prompt_path).experts[0].instruction == "Add x."


def test_optimize_compares_with_few_shot_without_instruction(cli, server, words_file):
    result = cli("optimize", words_file, *server.arguments, "--method", "ape", "--out", "o")
    assert "keep plain few-shot" in result.stdout
    assert "your prompt" not in result.stdout


def test_optimize_does_not_overwrite_edited_prompt(cli, server, words_file):
    def run_optimize(method):
        cli("optimize", words_file, *server.arguments, "--method", method, "--out", "out")
        return sorted(path.name for path in Path("out").glob("prompt*.json"))

    assert run_optimize("few-shot") == run_optimize("zero-shot") == ["prompt.json"]
    Path("out/prompt.json").write_text("edited")
    backup_name, _ = run_optimize("zero-shot")
    assert Path("out", backup_name).read_text() == "edited"


@pytest.mark.parametrize("budget", [30_000, 200_000, 1_500_000])
def test_optimize_stays_within_budget_on_large_file(tmp_path, checksum_encoder, budget):
    path = tmp_path / "large.csv"
    path.write_text("text,answer\n" + "".join(f"word{n},word{n}x\n" for n in range(100_000)))
    model = make_fake_model(
        lambda prompt: f" Idea {crc32(prompt.encode()) % 9}.", max_model_len=100_000
    )
    task = hintmix.load_task(path, instruction="Add x.")
    verdict = hintmix.optimize(task, model, budget=budget).verdict
    assert budget / 2 < verdict.tokens <= budget
    assert sum(len(request.prompt_token_ids) for request in model.engine.requests) <= verdict.tokens


def test_budget_error_names_sufficient_budget(checksum_encoder):
    model = make_fake_model(respond_correctly_with_demos)
    with pytest.raises(hintmix.UsageError, match="Pass at least") as error:
        hintmix.optimize(make_word_task(), model, budget=500)
    assert not model.engine.start_count
    min_budget = int(re.search(r"at least (\d+)", str(error.value))[1])
    assert hintmix.optimize(make_word_task(), model, budget=min_budget).verdict.tokens <= min_budget
    with pytest.raises(hintmix.UsageError, match="Only auto"):
        hintmix.optimize(make_word_task(), model, "mop", budget=min_budget)


def test_saved_prompt_contains_no_local_path(tiny_model, real_encoder, tmp_path, words_file, cli):
    encoder = tmp_path / "private" / "encoder"
    encoder.parent.mkdir()
    encoder.symlink_to(hub.resolve_model_directory(real_encoder))
    arguments = "--model", tiny_model, "--set", f"embedding.encoder={encoder}", "--out", "out"
    assert (
        cli("optimize", words_file, "--method", "knn", "--framing", "chat", *arguments).exit_code
        == 0
    )
    for name in ("prompt.json", "prompt.md"):
        text = Path("out", name).read_text()
        assert str(tiny_model.parents[1]) not in text
        assert "private" not in text

    predict_command = "predict", "out/prompt.json", words_file
    assert "--model" in cli(*predict_command).stderr
    assert "is not an existing directory" in cli(*predict_command, "--model", tiny_model).stderr
    assert cli(*predict_command, "--model", tiny_model, "--encoder", encoder).exit_code == 0


def test_gain_is_not_significant_with_five_test_rows():
    task = make_word_task(sizes=SplitSizes(train=20, test=5))
    result = hintmix.optimize(
        task, make_fake_model(respond_correctly_with_demos), "few-shot", compare=True
    )
    assert result.verdict.advice.endswith("but on only 5 rows.")
    assert not result.verdict.better


def test_optimize_stays_within_budget_with_many_labels(checksum_encoder):
    labels = [f"{a} {b}" for a in ("card", "cash", "loan") for b in ("fee", "fine", "lost", "late")]
    table = [{"text": f"row {n}", "label": labels[n % 12]} for n in range(2000)]
    model = make_fake_model(lambda prompt: f" {crc32(prompt.encode())}", max_model_len=100_000)
    result = hintmix.optimize(hintmix.load_task(table, instruction="Sort."), model, budget=300_000)
    assert result.prompt.label_offsets
    assert result.verdict.tokens <= 300_000
