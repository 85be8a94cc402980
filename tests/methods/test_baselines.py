"""The baseline methods."""

from helpers.fakes import (
    get_demo_inputs,
    get_last_input,
    make_fake_model,
    make_word_task,
)
from hintmix import optimize

TRAIN = [(f"t{n}", "yes") for n in range(30)]

VALIDATION = [(f"v{n}", "yes") for n in range(4)]


def test_knn_orders_nearest_demo_last(mock_encoder):
    mock_encoder(lambda text: [float(text.removeprefix("word")) ** 1.01])
    model = make_fake_model(lambda _: "?")
    result = optimize(make_word_task(), model, "knn", framing="completion")
    pool = [int(demo.input[4:]) for demo in result.prompt.experts[0].demos]
    assert len(pool) == 20
    for prompt in model.engine.prompts:
        query = int(get_last_input(prompt)[4:])
        nearest = sorted(pool, key=lambda n: abs(n**1.01 - query**1.01))
        assert get_demo_inputs(prompt) == [f"word{nearest[1]}", f"word{nearest[0]}"]
