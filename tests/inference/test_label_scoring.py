"""Label scoring by likelihood, compared with the logits from transformers."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import hintmix
from helpers.checkpoints import save_checkpoint
from helpers.fakes import make_fake_model
from hintmix.core.prompt import FRAMINGS, Expert, PromptTemplate
from hintmix.core.rendering import build_task_request
from hintmix.core.request import SamplingParams
from hintmix.engines.base import make_logprob_completion
from hintmix.errors import EngineError
from hintmix.inference.batcher import RequestBatcher
from hintmix.inference.generation import generate_outputs
from hintmix.inference.journal import Journal
from hintmix.utils.progress import Progress


def compute_label_probabilities(model, framing, labels, text="some text", journal=None):
    label_aliases = [(label,) for label in labels]
    request = build_task_request(
        Expert("Say."),
        [text],
        framing,
        PromptTemplate(),
        SamplingParams(4),
        scored_labels=label_aliases,
    )
    batcher = RequestBatcher(lambda _: journal or Journal(), Progress(False))
    [output] = batcher.run(generate_outputs(model, "", [request]))
    return np.exp(output.label_logprobs), request.render(text, ())


@pytest.mark.parametrize("family", ["llama", "gemma2"])
@pytest.mark.parametrize("framing", FRAMINGS)
def test_label_probability_is_product_over_branch_points(tmp_path, family, framing):
    model = hintmix.load_model(save_checkpoint(tmp_path, family), "transformers", "float32")
    probabilities, prompt = compute_label_probabilities(model, framing, ["no", "none", "ya", "ye"])

    reference_model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype="float32")
    tokenizer = model.checkpoint.tokenizer

    def compute_next_token_probabilities(label_prefix, characters):
        assistant_prefix = (
            f"{prompt.assistant_prefix} {label_prefix}" if prompt.assistant_prefix else label_prefix
        )
        [token_ids] = tokenizer.encode([prompt._replace(assistant_prefix=assistant_prefix)])
        distribution = (
            reference_model(torch.tensor(token_ids[None]).long()).logits[0, -1].softmax(-1).detach()
        )
        return np.array(
            [distribution[tokenizer.encode_raw([character])[0][-1]] for character in characters]
        )

    at_root, at_y, [p_continue] = (
        compute_next_token_probabilities("", "ny"),
        compute_next_token_probabilities("y", "ae"),
        compute_next_token_probabilities("no", "n"),
    )
    (p_n, p_y), after_y = at_root / at_root.sum(), at_y / at_y.sum()
    assert probabilities == pytest.approx(
        [p_n * (1 - p_continue), p_n * p_continue, *(p_y * after_y)], rel=1e-3
    )


def test_real_model_ranks_sentiment_labels_correctly(small_model):
    model = hintmix.load_model(small_model, "transformers")
    texts = [
        f"The film was {word}. The review is positive or negative?" for word in ("superb", "awful")
    ]
    positive_review, negative_review = (
        compute_label_probabilities(model, "prefill", ["positive", "negative"], text)[0]
        for text in texts
    )
    assert positive_review[0] > negative_review[0]
    assert positive_review.sum() == pytest.approx(1)


def test_label_logprobs_are_cached_per_label_set():
    model, journal = make_fake_model(lambda _: {"a": 1, "b": 0, "c": 1}), Journal()
    probabilities = [
        compute_label_probabilities(model, "chat", labels, journal=journal)[0][0]
        for labels in ("ab", "ac", "ab")
    ]
    assert probabilities == pytest.approx([0.731, 0.5, 0.731], abs=0.001)
    assert len(model.engine.requests) == 2


def test_label_scoring_is_not_used_without_logprob_support(cli, server, tmp_path, mock_encoder):
    mock_encoder(lambda text: [len(text), sum(text.encode()) % 7])
    path = tmp_path / "classes.csv"
    path.write_text("input,output\n" + "".join(f"word{n},{'ab'[n % 2]}\n" for n in range(50)))
    assert cli("optimize", path, *server.arguments, "--out", "out").exit_code == 0
    prompt = hintmix.load_prompt("out/prompt.json")
    assert not prompt.label_offsets

    prompt.model_copy(update={"label_offsets": (0.0, 0.0)}).save("label_scoring.json")
    arguments = [
        argument for argument in server.arguments if argument not in ("--framing", "completion")
    ]
    result = cli("predict", "label_scoring.json", path, *arguments)
    assert (result.exit_code, "auto.without=likelihood" in result.stderr) == (2, True)


def test_make_logprob_completion_rejects_nan():
    with pytest.raises(EngineError, match="not finite"):
        make_logprob_completion([-1.0, float("nan")])
