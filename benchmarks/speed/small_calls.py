"""Times a small scoring call, such as a late round of a search, with and without drafts.

    python benchmarks/speed/small_calls.py

Weights are random and the output head is zero, so every output token is 0. A correct request
generates a complete answer; an incorrect one is stopped early, after its first token.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import random_models
from hintmix.core.request import EarlyStopCondition, SamplingParams
from hintmix.engines.base import Engine, EngineRequest
from hintmix.engines.transformers import model_runner
from matrix_rate import measure_seconds
from reporting import print_header, print_row

_PREFIX_LENGTH, _INPUT_LENGTH, _ANSWER_LENGTH = 200, 12, 5
_TOKEN_ID_LIMIT = 9999
_REPEAT_COUNT = 7


def make_requests(count: int, accuracy: float, rng: np.random.Generator) -> list[EngineRequest]:
    """Return `count` requests with a shared prefix. A fraction `accuracy` match their drafts."""
    prefix, params = np.arange(_PREFIX_LENGTH), SamplingParams(_ANSWER_LENGTH + 1)
    requests = []
    for index in range(count):
        input_ids = rng.integers(1, _TOKEN_ID_LIMIT, _INPUT_LENGTH)
        prompt = np.concatenate([prefix, input_ids], dtype=np.int32)
        is_correct = index < accuracy * count
        early_stop = None if is_correct else EarlyStopCondition("incorrect", lambda _: True)
        draft = (0 if is_correct else 1,) * _ANSWER_LENGTH
        requests.append(EngineRequest(prompt, params, early_stop=early_stop, draft_token_ids=draft))
    return sorted(requests, key=lambda request: request.prompt_token_ids.tobytes())


def measure_latency(engine: Engine, count: int, accuracy: float, *, use_drafts: bool) -> float:
    """Return the median seconds of a call with `count` requests."""
    rng = np.random.default_rng(0)
    calls = (engine.generate(make_requests(count, accuracy, rng)) for _ in range(_REPEAT_COUNT))
    with patch.object(model_runner, "_MAX_REQUESTS_WITH_DRAFTS", count if use_drafts else 0):
        return median(measure_seconds(partial(list, call)) for call in calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", choices=random_models.SHAPES, default="llama-3-8b")
    parser.add_argument("--tokenizer", default=random_models.DEFAULT_TOKENIZER)
    parser.add_argument("--counts", nargs="+", type=int, default=[16, 64, 128, 512])
    arguments = parser.parse_args()

    with TemporaryDirectory() as directory:
        checkpoint = random_models.write_checkpoint(
            Path(directory), arguments.shape, arguments.tokenizer
        )
    eager_engine, graph_engine = (
        random_models.load_random_model(
            checkpoint, "bfloat16", zero_output_head=True, cuda_graphs=use_graphs, cache_gb=4
        ).load()
        for use_graphs in (False, True)
    )
    columns = "Requests", "Correct", "Neither", "CUDA graphs", "Graphs and drafts"
    print_header(arguments.shape, *columns)
    for count in arguments.counts:
        for accuracy in (0.2, 0.8):
            latencies = (
                measure_latency(eager_engine, count, accuracy, use_drafts=False),
                measure_latency(graph_engine, count, accuracy, use_drafts=False),
                measure_latency(graph_engine, count, accuracy, use_drafts=True),
            )
            print_row(
                count, f"{accuracy:.0%}", *(f"{1000 * seconds:.0f} ms" for seconds in latencies)
            )


if __name__ == "__main__":
    main()
