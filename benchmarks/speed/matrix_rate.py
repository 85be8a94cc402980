"""Measures the fraction of the hardware's matrix rate that each engine reaches on prompt search.

    python benchmarks/speed/matrix_rate.py

Weights are random. Each timing covers one call from strings to strings. Only the required FLOPs
are counted: each distinct prefix once, and the output head for generated tokens only.
"""

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoTokenizer

from engine_loaders import GenerateFunction, load_vllm, wrap_generate_batch, wrap_model
from hintmix.models.checkpoint import Checkpoint
from isolation import run_isolated
from random_models import (
    DEFAULT_TOKENIZER,
    DEVICE,
    SHAPES,
    create_random_weights,
    load_random_model,
    write_checkpoint,
)
from reporting import print_header, print_row
from search_workloads import WORKLOAD_NAMES, build_workload, count_flops
from workloads import Workload

ENGINE_NAMES = ("hintmix", "vllm", "generate_batch", "hintmix-no-graphs", "hintmix-torch-attention")
_ABLATIONS: dict[str, dict[str, Any]] = {
    "hintmix-no-graphs": {"cuda_graphs": False},
    "hintmix-torch-attention": {"attention_backend": "torch"},
}
_SUSTAINED_SECONDS = 3


def measure_seconds(function: Callable[[], Any]) -> float:
    """Return the wall time of `function`, including the GPU work that it queues."""
    start_time = time.perf_counter()
    function()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start_time


def measure_matrix_rates(dtype: str) -> tuple[float, float]:
    """Return the peak and the sustained (power-limited) matrix multiplication rate in FLOP/s."""
    size = 8192 if DEVICE == "cuda" else 2048
    left, right = torch.randn((2, size, size), dtype=getattr(torch, dtype), device=DEVICE)

    def multiply_matrices() -> None:
        for _ in range(10):
            torch.nn.functional.linear(left, right)

    durations = [measure_seconds(multiply_matrices)]
    while sum(durations[1:]) < _SUSTAINED_SECONDS:
        durations.append(measure_seconds(multiply_matrices))
    flops = 10 * 2 * size**3
    return flops / min(durations), flops / median(durations[len(durations) // 2 :])


def load_engine(name: str, checkpoint: Checkpoint, dtype: str) -> GenerateFunction:
    """Load the engine `name` with random weights for `checkpoint`."""
    if name == "vllm":
        return load_vllm(str(checkpoint.directory), dtype, load_format="dummy")
    if name == "generate_batch":
        tokenizer = AutoTokenizer.from_pretrained(checkpoint.directory)
        return wrap_generate_batch(create_random_weights(checkpoint, dtype), tokenizer)
    # With an explicit backend, a kernel failure raises instead of falling back to a slower one.
    settings: dict[str, Any] = {"attention_backend": "triton" if DEVICE == "cuda" else "cpu"}
    settings |= _ABLATIONS.get(name, {})
    return wrap_model(load_random_model(checkpoint, dtype, **settings))


def time_engine(
    name: str, shape: str, arguments: argparse.Namespace
) -> dict[str, tuple[int, float, float]]:
    """Return each workload's request count, FLOPs and median seconds."""
    results, run_indices = {}, count()

    def build_next_workload(workload_name: str) -> Workload:
        workload = build_workload(workload_name, next(run_indices))
        return replace(workload, prompts=workload.prompts[: arguments.max_requests])

    with TemporaryDirectory() as directory:
        checkpoint = write_checkpoint(Path(directory), shape, arguments.tokenizer)
        generate_texts = load_engine(name, checkpoint, arguments.dtype)
        for workload_name in arguments.workloads:
            warmup = build_next_workload(workload_name)
            warmup_prompts = warmup.prompts[: len(warmup.prompts) // 8 + 1]
            generate_texts(replace(warmup, prompts=warmup_prompts))
            workloads = [build_next_workload(workload_name) for _ in range(arguments.repeats)]
            seconds = median(
                measure_seconds(partial(generate_texts, workload)) for workload in workloads
            )
            prompts = checkpoint.tokenizer.encode_raw(workloads[0].prompts)
            flops = count_flops(checkpoint.config, prompts, warmup.max_tokens)
            results[workload_name] = len(prompts), flops, seconds
            print(f"{name}, {shape}, {workload_name}: {seconds:.2f} s", file=sys.stderr)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    has_gpu = DEVICE == "cuda"
    default_shapes = ["llama-3-8b", "llama-3.2-1b"] if has_gpu else ["smollm2-135m"]
    default_engines = [name for name in ENGINE_NAMES[:3] if name != "vllm" or find_spec("vllm")]
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=default_shapes)
    parser.add_argument("--engines", nargs="+", choices=ENGINE_NAMES, default=default_engines)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOAD_NAMES, default=WORKLOAD_NAMES)
    parser.add_argument("--tokenizer", default=DEFAULT_TOKENIZER)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--repeats", type=int, default=3 if has_gpu else 1)
    parser.add_argument("--max-requests", type=int, default=None if has_gpu else 50)
    arguments = parser.parse_args()

    peak_rate, sustained_rate = run_isolated(measure_matrix_rates, arguments.dtype)
    rates = f"{peak_rate / 1e12:.4g} TFLOP/s peak, {sustained_rate / 1e12:.4g} sustained"
    columns = "Shape", "Workload", "Engine", "Requests", "Floor", "Time", "Of the peak rate"
    print_header(f"{arguments.dtype}; matrix rate {rates}", *columns)
    for name in arguments.engines:
        for shape in arguments.shapes:
            results = run_isolated(time_engine, name, shape, arguments)
            for workload_name, (request_count, flops, seconds) in results.items():
                floor_seconds = flops / peak_rate
                print_row(
                    shape,
                    workload_name,
                    name,
                    f"{request_count:,}",
                    f"{floor_seconds:.2f} s",
                    f"{seconds:.2f} s",
                    f"{floor_seconds / seconds:.1%}",
                )


if __name__ == "__main__":
    main()
