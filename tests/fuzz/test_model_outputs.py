"""Arbitrary model outputs and server responses must not crash hintmix."""

import json

import pytest

import hintmix
from helpers import stored
from helpers.fakes import make_fake_model, make_word_task
from helpers.fuzzing import (
    FuzzRecorder,
    corrupt_json,
    corrupt_value,
    generate_case_rngs,
    make_random_text,
)
from hintmix.methods.registry import METHODS
from hintmix.scoring.base import SCORING_RULES
from hintmix.scoring.registry import METRICS


@pytest.mark.parametrize("metric", METRICS)
def test_score_is_between_zero_and_one_for_any_output(metric):
    for rng in generate_case_rngs(300):
        labels = [make_random_text(rng) + "a" for _ in range(rng.choice([0, 3]))]
        answer, rule = rng.choice([*labels, make_random_text(rng)]), rng.choice(SCORING_RULES)
        assert (
            0
            <= hintmix.score(make_random_text(rng), [answer], metric, options=labels, scoring=rule)
            <= 1
        )


@pytest.mark.parametrize("method", METHODS)
def test_optimize_saves_loadable_prompt_for_any_output(fuzz_recorder, method):
    for rng in generate_case_rngs(3):
        model = make_fake_model(lambda _, rng=rng: make_random_text(rng))
        task = make_word_task(12, metric=rng.choice(list(METRICS)))
        options = stored.OPTIONS | {"framing": "auto", "out": f"out{rng.random()}"}
        result = hintmix.optimize(task, model, method, progress=False, **options)
        assert hintmix.load_prompt(f"{options['out']}/prompt.json") == result.prompt


def test_generate_does_not_crash_on_corrupt_completion_response(server, tiny_model):
    choice = {"text": "a", "finish_reason": "stop"}
    valid_response = json.dumps({"choices": [choice], "usage": {"completion_tokens": 1}}).encode()
    fuzz_recorder, model = (
        FuzzRecorder(),
        hintmix.load_model(tiny_model, "server", settings=server.settings),
    )
    for rng in generate_case_rngs(150):
        content = corrupt_json(rng, valid_response)
        server.respond = lambda _, content=content: (200, content)
        with fuzz_recorder.record_case(content):
            [output] = model.generate(["a"], 4, progress=False)
            output.encode()
    fuzz_recorder.assert_no_crashes()


def test_load_model_does_not_crash_on_corrupt_model_card(server, tiny_model):
    fuzz_recorder, valid_card = (
        FuzzRecorder(),
        json.dumps({"id": "tiny", "max_model_len": 99, "root": "r"}),
    )
    for rng in generate_case_rngs(30):
        with fuzz_recorder.record_case(rng):
            server.card = corrupt_value(rng, json.loads(valid_card))
            hintmix.load_model(tiny_model, "server", settings=server.settings).generate(["a"], 4)
    fuzz_recorder.assert_no_crashes()
