"""Times the harness without a model: on one core, with an instant engine.

python benchmarks/speed/overhead.py
"""

import resource
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import hintmix
from hintmix.embeddings import encoders
from hintmix.engines.base import Completion, CompletionStream, EngineRequest
from hintmix.engines.registry import resolve_engine_spec
from hintmix.inference.journal import Journal
from hintmix.inference.model import Model
from hintmix.methods.settings import EmbeddingSettings
from hintmix.models.presets import find_preset
from isolation import pin_to_one_core, run_isolated
from reporting import print_header, print_row

VALIDATION_ROW_COUNTS = (400, 4000)
CANDIDATE_COUNT = 20
JOURNAL_ENTRY_COUNT = 1_000_000


class InstantEngine:
    """Completes requests with no computation. Outputs are unique, so that each one is scored."""

    request_count = 0

    def generate(self, requests: Sequence[EngineRequest]) -> CompletionStream:
        for index in range(len(requests)):
            self.request_count += 1
            yield index, Completion(f" word {self.request_count}.", 4, truncated=False)

    def close(self) -> None:
        pass


class OverheadResult(NamedTuple):
    request_count: int
    seconds: float
    megabytes: float


def make_instant_model(engine: InstantEngine) -> Model:
    """Return a model with the tokenizer of SmolLM2 that runs on `engine`."""
    _, preset = find_preset("smollm2-135m", {})
    spec = resolve_engine_spec(preset, "transformers", "auto")
    # Building drafts is part of the overhead on a GPU, so include it on any hardware.
    return Model("instant", replace(spec, start=lambda: engine, supports_drafts=True))


def get_peak_megabytes() -> float:
    """Return the peak resident memory of this process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def time_search(method: str, framing: str, validation_count: int) -> OverheadResult:
    """Time one `optimize` call. The result's `megabytes` is the increase in peak memory."""
    pin_to_one_core()
    engine = InstantEngine()
    task = hintmix.load_task("bbii/word_unscrambling")

    def time_optimize(candidate_count: int) -> float:
        model = make_instant_model(engine)
        options: dict[str, Any] = {"train": 100, "validation": validation_count, "test": 100}
        options |= {"framing": framing, "settings": {"ape.candidates": candidate_count}}
        with TemporaryDirectory() as directory:
            start_time = time.perf_counter()
            hintmix.optimize(task, model, method, out=directory, progress=False, **options)
            return time.perf_counter() - start_time

    # Embedding is model inference, not overhead, so an untimed search caches every embedding.
    encoder = encoders.load_encoder(EmbeddingSettings().encoder)
    with patch.object(encoder, "embed_uncached", encoder.embed):
        time_optimize(candidate_count=1)
        initial_request_count, initial_megabytes = engine.request_count, get_peak_megabytes()
        seconds = time_optimize(CANDIDATE_COUNT)
    request_count = engine.request_count - initial_request_count
    return OverheadResult(request_count, seconds, get_peak_megabytes() - initial_megabytes)


def write_journal(directory: Path, entry_count: int) -> None:
    """Write a journal of `entry_count` completions to `directory`."""
    journal = Journal(directory)
    for index in range(entry_count):
        text = f" an answer of usual length, {index}"
        journal[f"{index:044x}"] = Completion(text, 9, truncated=False)
    journal.close()


def time_journal_read(directory: Path, entry_count: int) -> OverheadResult:
    """Time opening the journal from `write_journal`, and reading all of its entries."""
    pin_to_one_core()
    start_time = time.perf_counter()
    journal = Journal(directory)
    read_count = sum(
        journal.read(f"{index:044x}", Completion).output_token_count == 9
        for index in range(entry_count)
    )
    return OverheadResult(read_count, time.perf_counter() - start_time, get_peak_megabytes())


def print_result(operation: str, result: OverheadResult) -> None:
    """Print `result` as a table row."""
    request_count, seconds, megabytes = result
    rate = f"{request_count / seconds:,.0f}"
    print_row(operation, f"{request_count:,}", f"{seconds:.2f}", rate, f"{megabytes:.0f} MB")


def main() -> None:
    print_header("One core", "Operation", "Requests", "Seconds", "Requests/s", "Memory")
    for method, framing in (("ape", "prefill"), ("mop", "completion"), ("mop", "turns")):
        for row_count in VALIDATION_ROW_COUNTS:
            result = run_isolated(time_search, method, framing, row_count)
            print_result(f"{method}, {framing}, {row_count:,} rows", result)
    with TemporaryDirectory() as directory:
        run_isolated(write_journal, Path(directory), JOURNAL_ENTRY_COUNT)
        result = run_isolated(time_journal_read, Path(directory), JOURNAL_ENTRY_COUNT)
        print_result("Opening a journal and reading every entry", result)


if __name__ == "__main__":
    main()
