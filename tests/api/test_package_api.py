"""The public API end to end: round trips, argument errors and import cost."""

import subprocess
import sys

import pytest

import hintmix
from helpers.fakes import make_fake_model, make_word_task, respond_correctly
from hintmix import UsageError
from hintmix.methods.registry import METHODS


@pytest.mark.parametrize("method", METHODS)
def test_saved_prompt_reproduces_evaluated_token_ids(method, mock_encoder):
    mock_encoder(lambda text: [len(text), text.count("1"), text.count("2") / 3])
    model = make_fake_model(respond_correctly)
    result = hintmix.optimize(make_word_task(), model, method, framing="prefill", compare=False)
    evaluated_token_ids = [
        request.prompt_token_ids.tolist() for request in model.engine.requests[-10:]
    ]
    result.prompt.save("prompt.json")
    outputs = hintmix.load_prompt("prompt.json").predict(model, [row.input for row in result.rows])
    assert outputs == [row.output for row in result.rows]
    assert [
        request.prompt_token_ids.tolist() for request in model.engine.requests[-10:]
    ] == evaluated_token_ids


def test_optimize_and_predict_with_real_model_and_encoder(small_model, real_encoder, tmp_path):
    settings = {"ape.candidates": 2, "mop.region_rows": 4, "mop.max_experts": 5}
    options = {"framing": "completion", "validation": 10, "test": 20, "settings": settings}
    with hintmix.load_model(small_model, "transformers") as model:
        assert model.generate(["1, 2, 3,"], max_tokens=8, stop=[","]) == [" 4"]
        result = hintmix.optimize("starter/conversions", model, "mop", **options)
        assert result.score >= 50
        assert result.prompt.predict(model, ["to sit"]) == ["sat"]
    assert len(result.summary.provenance["model_revision"]) == 40


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: hintmix.optimize(make_word_task(), model, "mopp"), "Did you mean 'mop'"),
        (
            lambda model: hintmix.optimize(make_word_task(), model, frameing="chat"),
            "Did you mean 'framing'",
        ),
        (lambda model: hintmix.optimize(make_word_task(), "name"), "load_model"),
        (lambda model: model.generate("one string"), "list of strings"),
        (lambda model: model.generate(["a"], max_tokens=0), "max_tokens"),
        (lambda model: model.generate(["a"], stop=[""]), "stop"),
        (lambda model: model.generate(["a" * 9000]), "context length of 8192"),
        (lambda model: hintmix.load_model("./absent"), "is not an existing directory"),
        (lambda model: hintmix.load_model(".", engine="vlm"), "Did you mean 'vllm'"),
        (lambda model: hintmix.load_model("."), "no config.json"),
        (lambda model: hintmix.load_task(5), "got int"),
    ],
)
def test_invalid_call_raises_usage_error_naming_cause(call, message):
    with pytest.raises(UsageError, match=message):
        call(make_fake_model(respond_correctly))


def test_import_loads_no_heavy_library():
    code = "import sys, hintmix.cli; print(*sorted(sys.modules))"
    loaded_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "transformers", "vllm", "sklearn", "pandas", "scipy"} & set(loaded_modules)
