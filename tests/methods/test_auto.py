"""The `auto` method and its stages."""

import re
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace
from zlib import crc32

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hintmix
from helpers.fakes import (
    FakeEncoder,
    get_demo_inputs,
    get_instruction,
    get_last_input,
    is_proposal,
    make_fake_model,
    make_rows,
    make_word_task,
)
from hintmix.core.prompt import CentroidRouter, NeighborRouter
from hintmix.core.task import SplitSizes, Task
from hintmix.methods.auto.calibration import fit_label_offsets
from hintmix.methods.auto.coverage import select_coverage_demos
from hintmix.methods.auto.evaluator import Candidate
from hintmix.methods.auto.settings import OPTIONAL_COMPONENTS
from hintmix.methods.auto.successive_halving import select_within_tolerance


def parse_number(text):
    return int((re.findall(r"\d+", text) or [0])[0])


@pytest.fixture(autouse=True)
def circle_encoder(mock_encoder):
    """Embed inputs on a circle, so that close numbers have close embeddings."""
    mock_encoder(lambda text: [np.cos(parse_number(text) / 60), np.sin(parse_number(text) / 60)])


def make_conditional_model(is_correct):
    def respond(prompt):
        if is_proposal(prompt):
            return " do it well."
        if prompt.endswith(("Hint:", "rule:")):
            return " Mind the x."
        return f" {get_last_input(prompt)}x" if is_correct(prompt) else " no"

    return make_fake_model(respond, max_model_len=100_000)


def run_auto(model, task=None, **settings):
    task = task or make_word_task(160, sizes=SplitSizes(train=60, validation=60, test=40))
    auto_settings = {f"auto.{name}": value for name, value in settings.items()}
    return hintmix.optimize(task, model, framing="completion", settings=auto_settings)


def get_winner_name(result):
    return result.search["entrants"][result.search["winner"]]["name"]


def test_auto_keeps_user_prompt_when_no_candidate_is_better():
    result = run_auto(make_conditional_model(lambda _: True))
    [expert] = result.prompt.experts
    assert (expert.instruction, expert.hints, expert.demos) == ("Add an x.", (), ())
    assert not result.verdict.better
    assert "keep your prompt" in result.verdict.advice


def test_auto_selects_cheapest_of_equally_accurate_prompts():
    result = run_auto(make_conditional_model(get_demo_inputs))
    assert result.score == 100
    assert len(result.prompt.experts[0].demos) <= 6
    assert result.verdict.better


def test_auto_selects_nearest_demos_when_required():
    def has_close_demo(prompt):
        return any(
            abs(parse_number(demo_input) - parse_number(get_last_input(prompt))) == 1
            for demo_input in get_demo_inputs(prompt)
        )

    result = run_auto(make_conditional_model(has_close_demo))
    assert isinstance(result.prompt.router, NeighborRouter)
    assert len(result.prompt.experts[0].demos) == 120
    assert result.score > 80


@pytest.mark.parametrize(
    ("required_text", "expected_name"), [("Mind the x.", "hint 1"), ("do it well.", "proposal 1")]
)
def test_auto_selects_instruction_variant_when_required(required_text, expected_name):
    result = run_auto(
        make_conditional_model(lambda prompt: required_text in get_instruction(prompt))
    )
    assert result.score == 100
    assert get_winner_name(result).endswith(expected_name)


@pytest.mark.parametrize(
    ("component", "required_text", "expected_name"),
    [
        ("expert-hints", "Mind the x.", "a hint for each expert"),
        ("expert-proposals", "do it well.", "a proposal for each expert"),
    ],
)
def test_auto_selects_per_expert_instruction_variants(component, required_text, expected_name):
    def is_correct(prompt):
        has_close_demos = all(
            abs(parse_number(demo_input) - parse_number(get_last_input(prompt))) < 60
            for demo_input in get_demo_inputs(prompt)
        )
        is_easy = parse_number(get_last_input(prompt)) % 2
        return (
            get_demo_inputs(prompt)
            and has_close_demos
            and (is_easy or required_text in get_instruction(prompt))
        )

    enabled_components = {component} & set(OPTIONAL_COMPONENTS)
    result = run_auto(
        make_conditional_model(is_correct),
        also=[*enabled_components],
        without=["nearest", "hints", "proposals"],
    )
    assert isinstance(result.prompt.router, CentroidRouter)
    assert get_winner_name(result) == f"routed demos, {expected_name}"


def test_merged_hint_replaces_previous_hint():
    def respond(prompt):
        if prompt.endswith("Hint:"):
            return " Look."
        if prompt.endswith("rule:"):
            return " Both." if "Hint: First." in prompt else " First."
        return f" {get_last_input(prompt)}x" if "Both." in prompt else " no"

    model = make_fake_model(respond, max_model_len=100_000)
    result = run_auto(model, also="merged-hints", without="proposals")
    assert result.prompt.experts[0].hints == ("Both.",)


def test_demos_exclude_input_row_its_duplicate_and_its_reverse():
    pairs = [(f"a{n}", f"b{n}") for n in range(30)]
    pairs += [(b, a) for a, b in pairs[:15]] + [(a.upper(), b) for a, b in pairs[15:]]
    test_rows = make_rows([(f"c{n}", "d") for n in range(5)], "test")
    task = Task("pairs", make_rows(pairs), test_rows, "Flip.", "exact", sizes=SplitSizes(train=40))
    model = make_conditional_model(lambda prompt: crc32(prompt.encode()) % 2)
    run_auto(model, task, also=OPTIONAL_COMPONENTS)
    search_prompts = [
        prompt
        for prompt in model.engine.prompts
        if prompt.endswith("Output:") and get_last_input(prompt)[0] != "c"
    ]
    assert len(search_prompts) > 300
    for prompt in search_prompts:
        assert parse_number(get_last_input(prompt)) not in map(
            parse_number, get_demo_inputs(prompt)
        )


@settings(max_examples=15)
@given(st.integers(1500, 150_000), st.booleans())
def test_auto_stays_within_any_budget(budget, enable_optional):
    model = make_conditional_model(lambda prompt: crc32(prompt.encode()) % 3 == 0)
    result = run_auto(model, budget=budget, also=OPTIONAL_COMPONENTS if enable_optional else ())
    assert 0.3 * budget < result.summary.usage["search"].tokens <= budget


def test_auto_rejects_insufficient_budget():
    with pytest.raises(hintmix.UsageError, match=r"auto.budget=100 is too small"):
        run_auto(make_conditional_model(bool), budget=100)


def test_auto_uses_fewer_tokens_than_mop_by_default():
    def respond(prompt):
        checksum = crc32(prompt.encode())
        return (
            f" idea {checksum}."
            if is_proposal(prompt)
            else f" {get_last_input(prompt)}{'xy'[checksum % 2]}"
        )

    model, task = (
        make_fake_model(respond, max_model_len=100_000),
        make_word_task(600, sizes=SplitSizes()),
    )
    options = {"framing": "completion", "settings": {"auto.without": "hints"}}
    auto_summary = hintmix.optimize(task, model, "auto", **options).summary
    mop_summary = hintmix.optimize(task, model, "mop", **options).summary
    assert auto_summary.tokens < mop_summary.tokens


def test_label_offsets_cancel_label_bias():
    def respond(prompt):
        # The logits separate the labels, but a constant bias makes the first one the argmax.
        logit_margin = 3 + (2 if parse_number(get_last_input(prompt)) % 2 else -2)
        return {" ": 0, "o": logit_margin, "e": 0}

    rows = make_rows([(f"n{n}", "odd" if n % 2 else "even") for n in range(150)])
    task = Task("parity", rows, instruction="Odd or even?", labels=(("odd",), ("even",)))
    result = run_auto(
        make_fake_model(respond, max_model_len=100_000),
        replace(task, metric="choice"),
        without=["hints", "proposals"],
    )
    odd_offset, even_offset = result.prompt.label_offsets
    assert even_offset - odd_offset == pytest.approx(3, abs=1)
    assert result.score == 100
    assert result.verdict.prompts[0].score < 60


@given(st.integers(2, 12), st.floats(0.1, 8), st.integers(0, 100))
def test_fitted_offsets_match_mean_probabilities_to_label_priors(label_count, scale, seed):
    rng = np.random.default_rng(seed)
    logits = scale * rng.normal(size=(300, label_count)) + 10 * rng.normal(size=label_count)
    label_priors = rng.dirichlet([5] * label_count)
    weights = np.exp(logits + fit_label_offsets(logits.tolist(), label_priors))
    assert (weights / weights.sum(1, keepdims=True)).mean(0) == pytest.approx(
        label_priors, abs=0.01
    )


def test_coverage_demos_cover_every_region_and_label():
    rows = make_rows(
        [(f"{region} {n}", "ab"[n == 0]) for region in range(4) for n in range(9 - region)]
    )
    encoder = FakeEncoder(lambda text: np.eye(4)[parse_number(text)])
    context = SimpleNamespace(train=rows, labels=(("a",), ("b",)), embed_texts=encoder.embed)
    demos = select_coverage_demos(context, range(len(rows)), 4)
    assert [parse_number(demo.input) for demo in demos] == [3, 2, 1, 0]
    assert Counter(demo.output for demo in demos) == {"a": 2, "b": 2}


@pytest.mark.parametrize(("wins", "losses", "expects_simple"), [(11, 10, True), (6, 0, False)])
def test_simpler_candidate_is_selected_when_difference_is_within_tolerance(
    wins, losses, expects_simple
):
    simple = Candidate("", None, scores=[0] * wins + [1] * losses + [1] * 50)
    best = Candidate("", None, scores=[1] * wins + [0] * losses + [1] * 50)
    assert (select_within_tolerance([simple, best], 0.5) is simple) == expects_simple
