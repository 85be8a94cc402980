"""AutoHint: hint generation, sampling strategies and candidate selection."""

import re
from collections import Counter

import pytest

from helpers.fakes import get_instruction, get_last_input, is_proposal, make_fake_model, make_rows
from hintmix.methods.autohint.sampling import (
    HintSampling,
    RowHint,
    list_sampling_configs,
    sample_hints,
)

LABELS = (("yes",), ("no",))
TRAIN = [(f"t{n}", "no" if n % 4 else "yes") for n in range(24)]
VALIDATION = [(f"v{n}", "no") for n in range(6)]


@pytest.fixture(autouse=True)
def last_number_encoder(mock_encoder):
    mock_encoder(lambda text: [float((re.findall(r"\d+", text) or [0])[-1])])


def make_hint_model(solved_inputs):
    """Build a model that outputs "yes" unless the prompt's last hint solves the input.

    `solved_inputs` maps each hint to the inputs that it solves. Its keys are the model's summaries.
    """
    summaries = iter(solved_inputs)

    def respond(prompt):
        if is_proposal(prompt):
            return " guess."
        if prompt.endswith("assistant\nHint:"):
            return f" Mind {get_last_input(prompt)}."
        if prompt.endswith("The general rule:"):
            return next(summaries, "")
        hints = re.findall(r"(?:Hint|useful is): (.*)", prompt)
        last_hint = hints[-1] if hints else ""
        return " no" if get_last_input(prompt) in solved_inputs.get(last_hint, "") else " yes"

    return make_fake_model(respond)


def run_autohint(run_search, model, settings=(), method="autohint", train=TRAIN, **task_fields):
    task_fields = {"instruction": "Decide.", "labels": LABELS} | task_fields
    return run_search(method, model, train, VALIDATION, settings, **task_fields)


def get_hint_requests(model):
    pairs = zip(model.engine.prompts, model.engine.requests, strict=True)
    return [(prompt, request) for prompt, request in pairs if prompt.endswith("assistant\nHint:")]


def test_autohint_requests_hints_only_for_incorrect_rows(run_search):
    run_autohint(run_search, model := make_hint_model({}))
    hint_requests = get_hint_requests(model)
    assert sorted(get_last_input(prompt) for prompt, _ in hint_requests) == sorted(
        text for text, answer in TRAIN if answer == "no"
    )
    for prompt, request in hint_requests:
        assert "Task: Decide." in prompt
        assert "Right answer: no" in prompt
        assert (request.sampling_params.temperature, request.sampling_params.top_p) == (0.1, 0.95)
    assert model.engine.requests[24 + 18].sampling_params.temperature == 0


def test_autohint_stops_predicting_at_error_limit(run_search):
    run_autohint(run_search, model := make_hint_model({}), {"autohint.errors": 2})
    assert model.engine.calls[:2] == [8, 2]


def test_autohint_selects_best_of_three_finalists(run_search):
    solved_inputs = {
        "Screens best.": "v0 v1 v2",
        "Screens well.": "v0 v1",
        "Best finalist.": "v0 v1 v3 v4",
        "Good, but screened out.": "v0 v3 v4 v5",
        "Useless.": "",
    }
    mixture, context = run_autohint(
        run_search, model := make_hint_model(solved_inputs), {"autohint.screen_rows": 3}
    )
    assert mixture.experts[0].hints == ("Best finalist.",)
    [iteration] = context.trace["iterations"]
    assert len(iteration["candidates"]) == 20
    assert {entry["hint"]: round(entry["score"]) for entry in iteration["finalists"]} == {
        None: 0,
        "Screens best.": 50,
        "Screens well.": 33,
        "Best finalist.": 67,
    }
    # Screening scores 5 hints on 3 rows. Then the 3 finalists are scored on the other 3 rows,
    # and the current prompt on all 6.
    assert model.engine.calls[-2:] == [5 * 3, 3 * 3 + 6]


def test_autohint_keeps_current_prompt_on_tie(run_search):
    mixture, context = run_autohint(run_search, make_hint_model({"Useless.": ""}))
    assert mixture.experts[0].hints == ()
    assert context.trace["iterations"][0]["kept"] is None


def test_later_hint_uses_template_from_paper(run_search):
    model = make_hint_model({"First.": "v0", "Second.": "v0 v1"})
    mixture, _ = run_autohint(
        run_search, model, {"autohint.iterations": 2, "autohint.candidates": 1}
    )
    assert mixture.experts[0].hints == ("First.", "Second.")
    expected = "Decide.\nHint: First.\nAnd additional hint might be useful is: Second."
    assert get_instruction(model.engine.prompts[-1]) == expected


def test_autohint_requests_no_hints_without_errors(run_search):
    mixture, _ = run_autohint(
        run_search, model := make_hint_model({}), train=[("t0", "yes"), ("t1", "yes")]
    )
    assert (mixture.experts[0].hints, model.engine.calls) == ((), [2])


def test_autohint_starts_from_ape_without_instruction(run_search):
    assert (
        run_autohint(run_search, make_hint_model({}), instruction="")[0].experts[0].instruction
        == "guess."
    )


def test_autohint_few_shot_excludes_demos_from_residual(run_search):
    mixture, _ = run_autohint(
        run_search, model := make_hint_model({"Good.": "v0"}), method="autohint-few-shot"
    )
    [expert] = mixture.experts
    assert (len(expert.demos), expert.hints) == (2, ("Good.",))
    hinted_inputs = {get_last_input(prompt) for prompt, _ in get_hint_requests(model)}
    assert hinted_inputs == {text for text, answer in TRAIN if answer == "no"} - {
        demo.input for demo in expert.demos
    }


def test_custom_hint_template_does_not_expand_placeholders_in_rows(run_search):
    settings = {"autohint.hint_template": 'Input: {input}\n{"json": {answer}}'}
    run_autohint(run_search, model := make_hint_model({}), settings, train=[("{answer} {0}", "no")])
    assert 'user\nInput: {answer} {0}\n{"json": no}<' in get_hint_requests(model)[0][0]


@pytest.mark.parametrize(
    ("labels", "expected_counts"),
    [
        (LABELS, {"random": 7, "random-balanced": 7, "clustering": 6}),
        ((), {"random": 10, "clustering": 10}),
    ],
)
def test_sampling_configs_are_split_evenly_among_strategies(run_search, labels, expected_counts):
    configs = list_sampling_configs(
        run_autohint(run_search, make_hint_model({}), method="zero-shot", labels=labels)[1]
    )
    assert Counter(sampling.strategy for sampling in configs) == expected_counts
    assert {sampling.size for sampling in configs} == {1, 2, 3}
    assert all(
        bool(sampling.clusters) == (sampling.strategy == "clustering") for sampling in configs
    )


# The inputs form two clusters by index range, and the hints two clusters by index parity.
RESIDUAL = [
    RowHint(row, f"hint {1000 * (n % 2)}")
    for n, row in enumerate(
        make_rows((f"t{n + 100 * (n > 3)}", "no" if n else "yes") for n in range(8))
    )
]


def sample_row_ids(run_search, sampling, stream="s", **settings):
    settings = {f"autohint.{name}": value for name, value in settings.items()}
    context = run_autohint(run_search, make_hint_model({}), settings, "zero-shot")[1]
    return [int(item.row.id) for item in sample_hints(context, RESIDUAL, sampling, stream)]


def test_random_sampling_draws_distinct_rows_per_stream(run_search):
    samples = [
        sample_row_ids(run_search, HintSampling("random", 3, None), stream) for stream in "abc"
    ]
    assert [len(set(sample)) for sample in samples] == [3, 3, 3]
    assert samples[0] != samples[1]


def test_balanced_sampling_takes_up_to_k_rows_per_label(run_search):
    sample = sample_row_ids(run_search, HintSampling("random-balanced", 2, None))
    assert len(sample) == 3
    assert 0 in sample


def test_cluster_sampling_applies_embedding_weights(run_search):
    by_input = sample_row_ids(run_search, HintSampling("clustering", 3, 2), weights=[1, 0, 0])
    assert [n > 3 for n in by_input] == [False] * 3 + [True] * 3
    by_hint = sample_row_ids(run_search, HintSampling("clustering", 3, 2))
    assert [n % 2 for n in by_hint] == [0] * 3 + [1] * 3
