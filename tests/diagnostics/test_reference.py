"""The reference outputs, and the deviations from them that count as rounding."""

from types import SimpleNamespace

import pytest
import torch

from hintmix import load_model
from hintmix.diagnostics.reference import build_reference, generate_reference
from hintmix.diagnostics.workload import MAX_OUTPUT_TOKENS, ModelSpec, make_correctness_prompts
from hintmix.errors import EngineError

CHECKPOINT = SimpleNamespace(
    tokenizer=SimpleNamespace(
        decode=lambda token_ids: "".join("abc"[index] for index in token_ids)
    ),
    eos_token_ids={3},
)


def test_reference_rejects_outputs_when_prompt_start_is_lost(tmp_path):
    """The random model must be sensitive enough to expose the loss of one 16-token KV block."""
    spec = ModelSpec(str(tmp_path), "float32", {"transformers.device": "cpu"}, is_random=True)
    references = generate_reference(spec, uses_gpu=False)
    truncated_prompts = [prompt[16:] for prompt in make_correctness_prompts()]
    with load_model(spec.name, "transformers", spec.dtype, spec.settings) as model:
        outputs = model.generate(truncated_prompts, MAX_OUTPUT_TOKENS, progress=False)
    accepted = [
        reference.accepts_text(text) for reference, text in zip(references, outputs, strict=True)
    ]
    assert sum(accepted) < len(accepted) / 2


@pytest.mark.parametrize(
    ("text", "is_accepted"),
    [
        ("ab", True),
        ("bcc", True),
        ("a", True),
        ("cb", False),
        ("ac", False),
        ("abc", False),
        ("", False),
    ],
)
def test_reference_accepts_divergence_only_at_near_tie(text, is_accepted):
    logits = torch.tensor([[5, 4.9, 0, 0], [0, 5, 0, 4.9], [0, 0, 0, 5]])
    reference = build_reference(CHECKPOINT, [0, 1, 3], logits, tolerance=0.5)
    assert reference.accepts_text(text) == is_accepted


def test_reference_rejects_nan_logits():
    with pytest.raises(EngineError, match="not finite"):
        build_reference(CHECKPOINT, [0], torch.full((1, 4), torch.nan), tolerance=0.5)
