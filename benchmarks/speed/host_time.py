"""Compares the host time of `model.generate`, on an instant model, with the compute floor.

    python benchmarks/speed/host_time.py

It needs no GPU. It times tokenizing, hashing, scheduling, the Triton backend's metadata, greedy
sampling, detokenizing and the journal, but not kernel launches or the pinning of uploads. The floor
is the time that Llama-3-8B's required arithmetic takes at an H100's matrix rate.
"""

import argparse
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import cast
from unittest.mock import patch

import torch

from engine_loaders import wrap_model
from hintmix.engines.base import Engine
from hintmix.engines.spec import EngineSpec
from hintmix.engines.transformers.attention.base import LayerSpec
from hintmix.engines.transformers.attention.triton import TritonBackend
from hintmix.engines.transformers.model_runner import PrefixCachingRunner
from hintmix.engines.transformers.scheduler import Indices
from hintmix.engines.transformers.triton_kernels import prefix_tree
from hintmix.inference.model import Model
from matrix_rate import measure_seconds
from random_models import DEFAULT_TOKENIZER, write_checkpoint
from reporting import print_header, print_row
from search_workloads import WORKLOAD_NAMES, build_workload, count_flops

_H100_FLOPS_PER_SECOND = 798e12
# The defaults for Llama-3-8B on 80 GB.
_SLOT_COUNT, _MAX_BATCH_TOKENS = 300_000, 8192


class InstantModel:
    """A `PackedModel` with 32 fixed logits per token, because reducing logits is GPU work."""

    device, supports_cuda_graphs = torch.device("cpu"), False

    def __init__(self) -> None:
        self._logits = torch.randn(_MAX_BATCH_TOKENS, 32)

    def forward(
        self, token_ids: torch.Tensor, positions: torch.Tensor, output_indices: Indices | None
    ) -> torch.Tensor:
        return self._logits[: len(token_ids if output_indices is None else output_indices)]

    def compute_logits(self, rows: torch.Tensor) -> torch.Tensor:
        return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokenizer", default=DEFAULT_TOKENIZER)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    with TemporaryDirectory() as directory:
        checkpoint = write_checkpoint(Path(directory), "llama-3-8b", arguments.tokenizer)
    layer = LayerSpec(
        head_count=1,
        kv_head_count=1,
        head_dim=1,
        value_dim=1,
        scale=1.0,
        window=0,
        softcap=0.0,
        dtype=torch.float32,
        device=InstantModel.device,
    )
    backend = TritonBackend([layer])
    runner = PrefixCachingRunner(InstantModel(), backend, checkpoint, use_cuda_graphs=False)
    runner.set_limits(_SLOT_COUNT, _MAX_BATCH_TOKENS)
    model = Model("instant", EngineSpec(checkpoint, {}, lambda: cast(Engine, runner)))
    generate_texts, run_indices = wrap_model(model), count(1)

    print_header("An instant model", "Workload", "Requests", "Floor", "Host time", "Of the floor")
    # A CPU samples row by row, so `sampled` would not time the path that CUDA takes.
    for name in (name for name in WORKLOAD_NAMES if name != "sampled"):
        durations = []
        for _ in range(arguments.repeats):
            workload = build_workload(name, next(run_indices))
            with patch.object(prefix_tree, "update_tree", lambda *_: None):
                durations.append(measure_seconds(partial(generate_texts, workload)))
        prompts, seconds = checkpoint.tokenizer.encode_raw(workload.prompts), median(durations)
        flops = count_flops(checkpoint.config, prompts, workload.max_tokens)
        floor_seconds = flops / _H100_FLOPS_PER_SECOND
        values = f"{floor_seconds:.2f} s", f"{seconds:.2f} s", f"{seconds / floor_seconds:.0%}"
        print_row(name, f"{len(prompts):,}", *values)


if __name__ == "__main__":
    main()
