"""APE, and the methods that add demos to its instruction."""

from itertools import cycle

import pytest

from helpers.fakes import (
    get_instruction,
    get_last_input,
    is_proposal,
    make_fake_model,
)

TRAIN = [(f"t{n}", "yes") for n in range(30)]

VALIDATION = [(f"v{n}", "yes") for n in range(4)]

# The validation inputs that each instruction answers correctly.
CORRECT_INPUTS = {"poor.": {"v0"}, "good.": {"v0", "v1", "v2"}, "as good.": {"v1", "v2", "v3"}}


def make_proposal_model(proposals=tuple(CORRECT_INPUTS)):
    proposal_cycle = cycle(proposals)

    def respond(prompt):
        if is_proposal(prompt):
            return f" {next(proposal_cycle)}"
        return (
            " yes"
            if get_last_input(prompt) in CORRECT_INPUTS.get(get_instruction(prompt), ())
            else " no"
        )

    return make_fake_model(respond)


def test_ape_samples_twenty_proposals_with_five_demos_by_default(run_search):
    run_search("ape", model := make_proposal_model(), TRAIN, VALIDATION)
    proposal_requests = list(zip(model.engine.prompts, model.engine.requests, strict=True))[:20]
    assert model.engine.calls == [20, 3 * 4]
    for prompt, request in proposal_requests:
        assert prompt.startswith("<s><|im_start|>user\nI gave friends an instruction.")
        assert prompt.endswith("<|im_start|>assistant\nThe instruction was to")
        assert prompt.count("Input: t") == prompt.count("Input:") == 5
        params = request.sampling_params
        assert (params.temperature, params.top_p, params.max_tokens) == (0.9, 0.9, 50)
    assert len({prompt for prompt, _ in proposal_requests}) == 20


def test_ape_selects_first_candidate_with_best_score(run_search):
    mixture, context = run_search("ape", make_proposal_model(), TRAIN, VALIDATION)
    scores = {
        candidate["instruction"]: candidate["score"] for candidate in context.trace["candidates"]
    }
    assert scores == {"poor.": 25, "good.": 75, "as good.": 75}
    [expert] = mixture.experts
    assert expert.instruction == next(name for name in scores if name != "poor.")
    assert expert.demos == ()


def test_ape_uses_distinct_seeds_for_identical_proposal_prompts(run_search):
    model = make_fake_model(lambda _: lambda request: f" idea {request.seed}.")
    _, context = run_search("ape", model, TRAIN[:1], VALIDATION)
    assert len(set(model.engine.prompts[:20])) == 1
    assert len(context.trace["candidates"]) == 20
    _, other_context = run_search("ape", model, TRAIN[:1], VALIDATION, seed=1)
    assert not [
        candidate
        for candidate in other_context.trace["candidates"]
        if candidate in context.trace["candidates"]
    ]


def test_ape_returns_empty_instruction_without_usable_proposal(run_search):
    mixture, _ = run_search("ape", make_proposal_model(["and so on " * 10]), TRAIN, VALIDATION)
    assert mixture.experts[0].instruction == ""


@pytest.mark.parametrize(("row_count", "demo_count"), [(30, 3), (29, 2), (4, 1)])
def test_default_demos_are_tenth_of_train_and_shared_by_methods(run_search, row_count, demo_count):
    mixtures = [
        run_search(method, make_proposal_model(), TRAIN[:row_count], VALIDATION)[0]
        for method in ("ape-demos", "few-shot")
    ]
    assert len(mixtures[0].experts[0].demos) == demo_count
    assert mixtures[0].experts[0].demos == mixtures[1].experts[0].demos


def test_ape_centroids_selects_demos_nearest_to_centroids(run_search, mock_encoder):
    mock_encoder(lambda text: [float(text)])
    # Two clusters, with means 3.8 and 104.5.
    values = [0, 1, 2, 3, 4, 5, 5.5, 5.75, 5.8, 5.95]
    values += [100, 101, 102, 103, 104.4, 105.6, 106, 107, 108, 109]
    mixture, _ = run_search(
        "ape-centroids",
        make_proposal_model(),
        [(str(value), "yes") for value in values],
        VALIDATION,
    )
    assert [demo.input for demo in mixture.experts[0].demos] == ["4", "104.4"]
