"""Tests of the leaderboard and the transfer tables."""

from helpers.checkpoints import save_checkpoint


def test_leaderboard_ranks_models_under_fixed_then_optimized_prompts(run_methods, read_records):
    scores_by_model = {"constant": (50, 50), "needs-demos": (10, 90), "duplicate": (50, 50)}
    for name, scores in scores_by_model.items():
        run_methods(["ape-demos", "zero-shot"], model_name=name, scores=scores, run_directory=name)
    records = read_records(*scores_by_model, "--table", "leaderboard")
    ranking = [(record["prompt"], record["model"], round(record["score"])) for record in records]
    assert ranking[:4] == [
        ("zero-shot, fixed", "constant", 50),
        ("zero-shot, fixed", "duplicate", 50),
        ("zero-shot, fixed", "needs-demos", 10),
        ("ape-demos, optimised", "needs-demos", 90),
    ]
    assert records[1]["p"] == 1
    assert records[2]["p"] < 0.001
    assert records[2]["behind_low"] < -40 < records[2]["behind_high"] < 0


def test_transfer_table_scores_each_prompt_on_every_model(
    cli, read_records, tmp_path, words_file, small_model
):
    random_model = save_checkpoint(tmp_path / "random")
    model_arguments = ["--model", random_model, "--model", small_model]
    arguments = ["--method", "few-shot", "--framing", "completion", "--max-tokens", 8]
    assert cli("run", words_file, *model_arguments, *arguments, "--out", "run").exit_code == 0
    score_by_model = {cell["model"]: cell["score"] for cell in read_records("run")}
    assert score_by_model[small_model] > score_by_model[str(random_model)]
    assert "Name each model" in cli("transfer", "run", "--method", "few-shot").stderr
    mismatch = cli("transfer", "run", "--model", random_model, "--set", "model.context=500")
    assert "differ from its run in: context" in mismatch.stderr

    result = cli("transfer", "run", "--method", "few-shot", *model_arguments)
    assert result.exit_code == 0
    assert "Transfer of few-shot's prompts" in result.stdout
    # few-shot builds the same prompt for both models, so the source model cannot affect a score.
    records = read_records("run", "--table", "transfer")
    expected_scores = [score_by_model[record["model"]] for record in records]
    assert [record["score"] for record in records] == expected_scores
    assert len(records) == 4
