"""Greedy outputs of transformers' own `generate`, to which each engine is compared."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hintmix.diagnostics import isolation
from hintmix.diagnostics.random_model import save_random_model
from hintmix.diagnostics.results import Check
from hintmix.diagnostics.workload import MAX_OUTPUT_TOKENS, ModelSpec, make_correctness_prompts
from hintmix.engines.base import NON_FINITE_OUTPUT_MESSAGE
from hintmix.errors import EngineError
from hintmix.inference.model import open_model
from hintmix.models.checkpoint import SAFE_LOADING_KWARGS, Checkpoint

# Rounding can flip the argmax between tokens whose logits are this close.
_LOGIT_TOLERANCES = {"float32": 0.05, "float16": 0.5, "bfloat16": 0.5}
# A trained model is deeper and has larger logits, so its rounding errors are larger.
_TRAINED_MODEL_TOLERANCE_FACTOR = 2


@dataclass(frozen=True)
class ReferenceOutput:
    text: str
    alternative_prefixes: tuple[str, ...] = ()
    """The output up to some step, followed by another token within the logit tolerance."""
    alternative_texts: tuple[str, ...] = ()
    """The output up to a step at which an EOS token is within the logit tolerance."""

    def accepts_text(self, text: str) -> bool:
        """Return whether `text` equals the reference, or first differs from it at a near tie."""
        return (
            text == self.text
            or text in self.alternative_texts
            or text.startswith(self.alternative_prefixes)
        )


def check_reference(
    spec: ModelSpec, uses_gpu: bool, timeout: float
) -> tuple[Check, list[ReferenceOutput] | None]:
    """Return the check, and the reference outputs unless it failed."""
    try:
        references = isolation.run_isolated(generate_reference, spec, uses_gpu, timeout=timeout)
    except isolation.IsolatedCallError as error:
        remedy = "Check that torch and transformers can load this model, or raise --timeout."
        return error.make_check("reference", remedy), None
    model_name = "a random-weight Llama" if spec.is_random else spec.name
    detail = f"transformers' generate completed {len(references)} prompts with {model_name}."
    return Check("reference", "ok", detail), references


def generate_reference(spec: ModelSpec, uses_gpu: bool) -> list[ReferenceOutput]:
    """Generate one unpadded prompt at a time, in the dtype that the engines will use.

    A random-weight model is written first, which saves a subprocess that would import torch.
    """
    import torch
    from transformers import AutoModelForCausalLM, GenerationConfig

    if spec.is_random:
        save_random_model(Path(spec.name))
    model = open_model(spec.name, "transformers", spec.dtype, spec.settings)
    checkpoint, dtype = model.checkpoint, model.fingerprint["dtype"]
    reference_model = AutoModelForCausalLM.from_pretrained(
        checkpoint.directory,
        dtype=getattr(torch, dtype),
        device_map="auto" if uses_gpu else "cpu",
        trust_remote_code=checkpoint.trust_remote_code,
        **SAFE_LOADING_KWARGS,
    )
    # This discards the checkpoint's sampling defaults, as the engines do.
    reference_model.generation_config = GenerationConfig(
        do_sample=False,
        max_new_tokens=MAX_OUTPUT_TOKENS,
        eos_token_id=sorted(checkpoint.eos_token_ids) or None,
        output_logits=True,
        return_dict_in_generate=True,
    )
    tolerance = _LOGIT_TOLERANCES[dtype]
    if not spec.is_random:
        tolerance *= _TRAINED_MODEL_TOLERANCE_FACTOR
    references = []
    for prompt_token_ids in checkpoint.tokenizer.encode_raw(make_correctness_prompts()):
        input_ids = torch.tensor([prompt_token_ids.tolist()], device=reference_model.device)
        result = reference_model.generate(input_ids, attention_mask=torch.ones_like(input_ids))
        token_ids = result.sequences[0, len(prompt_token_ids) :].tolist()
        logits = torch.cat(result.logits)
        references.append(build_reference(checkpoint, token_ids, logits, tolerance))
    return references


def build_reference(
    checkpoint: Checkpoint, token_ids: list[int], logits: Any, tolerance: float
) -> ReferenceOutput:
    """Decode the output `token_ids`, and each alternative whose logit is within `tolerance`.

    `logits` is a tensor of shape (len(token_ids), vocabulary size).
    """
    if logits.isnan().any():
        raise EngineError(NON_FINITE_OUTPUT_MESSAGE)
    decode = checkpoint.tokenizer.decode
    prefixes, texts = [], []
    is_near_tie = logits >= logits.amax(dim=1, keepdim=True) - tolerance
    for step, token_id in is_near_tie.nonzero().tolist():
        if token_id == token_ids[step]:
            continue
        if token_id in checkpoint.eos_token_ids:
            texts.append(decode(token_ids[:step]))
        else:
            # A token that ends inside a UTF-8 character decodes to a replacement character.
            prefixes.append(decode([*token_ids[:step], token_id]).rstrip("\ufffd"))
    text = decode([token_id for token_id in token_ids if token_id not in checkpoint.eos_token_ids])
    # An empty prefix, as from a special token, would accept any output.
    return ReferenceOutput(text, tuple(filter(None, prefixes)), tuple(texts))
