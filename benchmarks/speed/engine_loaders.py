"""Loads each benchmarked engine, in its fastest known configuration, as a `GenerateFunction`."""

from collections.abc import Callable
from typing import Any

import hintmix
from hintmix.models import hub
from workloads import Workload

GenerateFunction = Callable[[Workload], list[str]]
"""Returns the output text of each prompt."""

_GENERATE_BATCH_SIZE = 16


def wrap_model(model: hintmix.Model) -> GenerateFunction:
    """Adapt `model.generate` to workloads."""
    return lambda workload: model.generate(
        workload.prompts,
        workload.max_tokens,
        workload.stop,
        temperature=workload.temperature,
        progress=False,
    )


def load_hintmix(model_name: str, dtype: str) -> GenerateFunction:
    """Load hintmix's `transformers` engine."""
    return wrap_model(hintmix.load_model(model_name, "transformers", dtype))


def load_hintmix_unfused(model_name: str, dtype: str) -> GenerateFunction:
    """Load hintmix with transformers' unfused layers, which non-Llama architectures use."""
    from hintmix.engines.transformers import modeling

    modeling.FUSED_MODEL_TYPES.clear()
    return load_hintmix(model_name, dtype)


def load_hintmix_without_kernels(model_name: str, dtype: str) -> GenerateFunction:
    """Load hintmix with the torch attention backend instead of the Numba or Triton kernels."""
    settings = {"transformers.attention_backend": "torch"}
    return wrap_model(hintmix.load_model(model_name, "transformers", dtype, settings))


def start_vllm(model_name: str, dtype: str, **llm_arguments: Any) -> Any:
    """Return a `vllm.LLM` with a context length of 4,096 tokens."""
    from vllm import LLM

    directory = hub.resolve_model_directory(model_name)
    return LLM(str(directory), dtype=dtype, max_model_len=4096, **llm_arguments)


def get_tuned_vllm_arguments() -> dict[str, Any]:
    """Return the `vllm.LLM` arguments for prefix caching with the device's smallest block size."""
    import torch

    return {"enable_prefix_caching": True, "block_size": 16 if torch.cuda.device_count() else 32}


def load_vllm(model_name: str, dtype: str, **llm_arguments: Any) -> GenerateFunction:
    """Load vLLM, compiled and tuned. It receives an entire workload in one call."""
    llm = start_vllm(model_name, dtype, **get_tuned_vllm_arguments(), **llm_arguments)
    from vllm import SamplingParams

    def generate_texts(workload: Workload) -> list[str]:
        params = SamplingParams(
            temperature=workload.temperature,
            max_tokens=workload.max_tokens,
            stop=workload.stop or None,
        )
        results = llm.generate(workload.prompts, params, use_tqdm=False)
        return [result.outputs[0].text for result in results]

    return generate_texts


def _load_pretrained(model_name: str, dtype: str) -> tuple[Any, Any]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    directory = hub.resolve_model_directory(model_name)
    tokenizer = AutoTokenizer.from_pretrained(directory, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(directory, dtype=dtype, device_map="auto")
    return model, tokenizer


def load_generate(model_name: str, dtype: str) -> GenerateFunction:
    """Load transformers' `generate`, with static batches of prompts sorted by length."""
    model, tokenizer = _load_pretrained(model_name, dtype)

    def generate_texts(workload: Workload) -> list[str]:
        prompts = workload.prompts
        sorted_indices = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
        texts: dict[int, str] = {}
        for start in range(0, len(prompts), _GENERATE_BATCH_SIZE):
            indices = sorted_indices[start : start + _GENERATE_BATCH_SIZE]
            batch = tokenizer([prompts[i] for i in indices], return_tensors="pt", padding=True)
            sequences = model.generate(
                **batch.to(model.device),
                do_sample=False,
                max_new_tokens=workload.max_tokens,
                stop_strings=[workload.stop],
                tokenizer=tokenizer,
            )
            output_ids = sequences[:, batch.input_ids.shape[1] :]
            batch_texts = tokenizer.batch_decode(output_ids, skip_special_tokens=True)
            texts.update(zip(indices, batch_texts, strict=True))
        return [texts[index].partition(workload.stop)[0] for index in range(len(prompts))]

    return generate_texts


def wrap_generate_batch(model: Any, tokenizer: Any) -> GenerateFunction:
    """Adapt transformers' continuous batching, with page sharing. On a GPU it sizes its cache."""
    from transformers import ContinuousBatchingConfig, GenerationConfig

    # Older releases name this parameter `block_size`.
    page_size_key = "page_size" if hasattr(ContinuousBatchingConfig, "page_size") else "block_size"
    limits = {"num_blocks": 512, "max_batch_tokens": 256} if model.device.type == "cpu" else {}
    token_texts = tokenizer.batch_decode([[token_id] for token_id in range(len(tokenizer))])

    previous_settings = None

    def generate_texts(workload: Workload) -> list[str]:
        nonlocal previous_settings
        stop, temperature = workload.stop, workload.temperature
        # A persistent manager keeps the sampling settings of the call that created it.
        if previous_settings not in (None, (stop, temperature)):
            model.destroy_cached_continuous_batching_manager()
        previous_settings = stop, temperature
        # It does not support stop strings, so stop at every token that contains one.
        stop_token_ids = [
            token_id for token_id, text in enumerate(token_texts) if stop and stop in text
        ]
        sampling_arguments = {"do_sample": True, "temperature": temperature} if temperature else {}
        outputs = model.generate_batch(
            tokenizer(workload.prompts).input_ids,
            GenerationConfig(
                max_new_tokens=workload.max_tokens,
                eos_token_id=[tokenizer.eos_token_id, *stop_token_ids],
                **sampling_arguments,
            ),
            ContinuousBatchingConfig(**{page_size_key: 32}, **limits),
            progress_bar=False,
            persistent_manager=True,
        )
        output_ids = [output.generated_tokens for output in outputs.values()]
        # It only logs failed requests, which would inflate its throughput.
        assert len(output_ids) == len(workload.prompts) and all(output_ids)
        texts = tokenizer.batch_decode(output_ids, skip_special_tokens=True)
        return [text.partition(stop)[0] for text in texts] if stop else texts

    return generate_texts


def load_generate_batch(model_name: str, dtype: str) -> GenerateFunction:
    """Load transformers' `generate_batch`."""
    return wrap_generate_batch(*_load_pretrained(model_name, dtype))


ENGINE_LOADERS = {
    "hintmix": load_hintmix,
    "vllm": load_vllm,
    "transformers": load_generate,
    "generate_batch": load_generate_batch,
    "hintmix-unfused": load_hintmix_unfused,
    "hintmix-no-kernels": load_hintmix_without_kernels,
}
