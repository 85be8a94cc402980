"""Mixture-of-Prompts. Each input is a number and its own one-dimensional embedding."""

from collections import defaultdict
from itertools import cycle

import pytest

from helpers.fakes import (
    get_demo_inputs,
    get_instruction,
    get_last_input,
    is_proposal,
    make_fake_model,
)
from hintmix import Prompt
from hintmix.core.request import SamplingParams

LOW, HIGH = [0, 1, 2, 3, 4], [100, 101, 102]


@pytest.fixture(autouse=True)
def scalar_encoder(mock_encoder):
    mock_encoder(lambda text: [float(text)])


def make_pairs(numbers):
    return [(str(number), "yes") for number in numbers]


def make_conditional_model(is_correct):
    proposals = cycle([" for low.", " for high."])

    def respond(prompt):
        if is_proposal(prompt):
            return next(proposals)
        return (
            " yes" if is_correct(get_instruction(prompt), float(get_last_input(prompt))) else " no"
        )

    return make_fake_model(respond)


def make_regional_model():
    return make_conditional_model(
        lambda instruction, value: instruction == ("for low." if value < 50 else "for high.")
    )


@pytest.mark.parametrize(("alpha", "expert_count"), [(0.02, 3), (0.07, 3), (0.08, 2), (0, 6)])
def test_kmeans_auto_minimizes_inertia_plus_alpha_penalty(run_search, alpha, expert_count):
    # Inertia is 1306 for one cluster, 106 for two and 6 for three; then it falls by 2 each.
    # So the third cluster reduces the cost by 100 / 1306 = 0.0766, and each later one 0.0015.
    train = make_pairs([-1, 1, 9, 11, 34, 36])
    mixture, context = run_search(
        "mop", make_regional_model(), train, make_pairs([0]), {"mop.alpha": alpha}
    )
    assert len(mixture.experts) == expert_count
    costs = {entry["clusters"]: entry["cost"] for entry in context.trace["k_means_auto"]}
    inertias = {2: 106, 3: 6, 4: 4, 5: 2, 6: 0}
    assert costs == pytest.approx(
        {
            cluster_count: inertia / 1306 + alpha * cluster_count
            for cluster_count, inertia in inertias.items()
        }
    )


def test_mop_assigns_best_instruction_per_region(run_search):
    settings = {"demos.count": 4, "mop.region_rows": 1}
    mixture, _ = run_search(
        "mop", make_regional_model(), make_pairs(LOW + HIGH), make_pairs([5, 6, 99]), settings
    )
    low, high = mixture.experts
    assert (low.instruction, high.instruction) == ("for low.", "for high.")
    assert len({demo.input for demo in low.demos} & set(map(str, LOW))) == len(low.demos) == 4
    assert sorted(demo.input for demo in high.demos) == ["100", "101", "102"]
    # The centroids are those of the full clusters, although the first was truncated to 4 demos.
    assert mixture.router.centres == ((2,), (101,))


def test_small_region_is_extended_and_scored_with_expert_demos(run_search):
    validation = make_pairs([10, 20, 30, 40, 45, 99])
    settings = {"demos.count": 2, "mop.region_rows": 3}
    run_search("mop", model := make_regional_model(), make_pairs(LOW + HIGH), validation, settings)
    scored_inputs = defaultdict(list)
    for prompt in model.engine.prompts[20:]:
        expert = "high" if int(get_demo_inputs(prompt)[0]) > 50 else "low"
        scored_inputs[expert, get_instruction(prompt)].append(int(get_last_input(prompt)))
    regions = {"low": [10, 20, 30, 40, 45], "high": [40, 45, 99]}
    assert {key: sorted(rows) for key, rows in scored_inputs.items()} == {
        (expert, instruction): rows
        for expert, rows in regions.items()
        for instruction in ("for low.", "for high.", "")
    }


@pytest.mark.parametrize("is_correct", [True, False])
def test_mop_selects_first_candidate_on_tie(run_search, is_correct):
    mixtures = [
        run_search(
            method,
            make_conditional_model(lambda *_: is_correct),
            make_pairs(LOW + HIGH),
            make_pairs([5, 99]),
        )[0]
        for method in ("mop", "ape")
    ]
    assert mixtures[1].experts[0].instruction in ("for low.", "for high.")
    assert {expert.instruction for expert in mixtures[0].experts} == {
        mixtures[1].experts[0].instruction
    }


def test_mop_selects_empty_instruction_when_best(run_search):
    mixture, _ = run_search(
        "mop",
        make_conditional_model(lambda instruction, _: not instruction),
        make_pairs(LOW + HIGH),
        make_pairs([5]),
    )
    assert [expert.instruction for expert in mixture.experts] == ["", ""]


def test_repeat_demos_fills_demo_count(run_search):
    settings = {"demos.count": 5, "mop.repeat_demos": True}
    mixture, _ = run_search(
        "mop", make_regional_model(), make_pairs(LOW + HIGH), make_pairs([5]), settings
    )
    demos = mixture.experts[1].demos
    assert len(demos) == 5
    assert demos[3:] == demos[:2]


@pytest.mark.parametrize(
    ("inputs", "expert_count"), [(["1"], 1), (["1", "1", "1"], 1), (["1", "1.0", "01", "9"], 2)]
)
def test_duplicate_inputs_produce_no_empty_expert(run_search, inputs, expert_count):
    mixture, _ = run_search("mop", make_regional_model(), make_pairs(inputs), make_pairs([5]))
    assert [len(expert.demos) for expert in mixture.experts] == [1] * expert_count


def test_router_selects_nearest_centroid(run_search):
    model = make_regional_model()
    mixture, _ = run_search(
        "mop", model, make_pairs(LOW + HIGH), make_pairs([5, 99]), {"mop.region_rows": 1}
    )
    prompt = Prompt(
        **dict(mixture) | {"framing": "completion"}, decoding=SamplingParams(8), metric="exact"
    )
    # The router's decision boundary is 51.5, but the model's is 50.
    assert prompt.predict(model, ["49", "51", "52"]) == ["yes", "no", "yes"]
