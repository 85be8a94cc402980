"""Times a sweep of five methods on hintmix's engines, and on plain calls of vLLM.

    python benchmarks/speed/sweep.py

The plain baselines send each stage's requests to `LLM.generate` in one call, with stop strings.
They run hintmix's methods with the shortcuts off, so they also share APE's search between methods
and never repeat a request, unlike most scripts. `plain-vllm` also uses every optimization in
vLLM's public arguments: its smallest block size, xxhash, `skip_clone`, and stop tokens that end a
request inside the engine core.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

import hintmix
from engine_loaders import get_tuned_vllm_arguments, start_vllm
from hintmix.embeddings import encoders
from hintmix.engines.base import Completion, CompletionStream, EngineRequest
from hintmix.engines.registry import resolve_engine_spec
from hintmix.engines.vllm.limits import find_stop_token_ids
from hintmix.experiments.cell import ExperimentCell
from hintmix.experiments.options import CellOptions
from hintmix.experiments.runner import run_cells
from hintmix.experiments.task_instance import TaskInstance
from hintmix.inference.model import Model
from hintmix.models.checkpoint import Checkpoint
from hintmix.models.presets import find_preset
from hintmix.results.run_directory import RunDirectory
from hintmix.utils import gpus
from hintmix.utils.config import expand_dotted_keys, parse_assignments
from isolation import run_isolated
from reporting import print_header, print_row
from workloads import WARMUP_WORKLOAD

METHODS = ("ape", "ape-demos", "ape-centroids", "mop", "autohint")


@dataclass(frozen=True)
class SweepVariant:
    engine: Literal["plain-tuned", "plain-defaults", "vllm", "transformers"]
    stop_early: bool = True
    prune_candidates: bool = True
    share_partial_blocks: bool = True


VARIANTS = {
    "plain-vllm": SweepVariant("plain-tuned", stop_early=False, prune_candidates=False),
    "plain-vllm-defaults": SweepVariant("plain-defaults", stop_early=False, prune_candidates=False),
    "hintmix-vllm": SweepVariant("vllm"),
    "hintmix": SweepVariant("transformers"),
    "hintmix-vllm-whole-blocks": SweepVariant("vllm", share_partial_blocks=False),
    "hintmix-no-early-stop": SweepVariant("transformers", stop_early=False),
    "hintmix-no-dropping": SweepVariant("transformers", prune_candidates=False),
}
DEFAULT_VARIANT_NAMES = ("plain-vllm", "plain-vllm-defaults", "hintmix-vllm", "hintmix")


class SweepResult(NamedTuple):
    startup_seconds: float
    seconds: float
    request_count: int
    """The number of requests that reached the engine."""
    mean_score: float


class PlainVllmEngine:
    """Passes all requests to `vllm.LLM.generate` in one blocking call."""

    def __init__(self, llm: Any, checkpoint: Checkpoint, *, is_tuned: bool) -> None:
        self._llm, self._is_tuned = llm, is_tuned
        self._find_stop_token_ids = cache(partial(find_stop_token_ids, checkpoint))

    def generate(self, requests: Sequence[EngineRequest]) -> CompletionStream:
        from vllm import SamplingParams

        params = [
            SamplingParams(
                max_tokens=request.sampling_params.max_tokens,
                stop=list(request.sampling_params.stop),
                temperature=request.sampling_params.temperature,
                top_p=request.sampling_params.top_p,
                seed=request.seed if request.sampling_params.temperature else None,
                **self._build_tuning_arguments(request),
            )
            for request in requests
        ]
        prompts = [{"prompt_token_ids": request.prompt_token_ids.tolist()} for request in requests]
        for index, result in enumerate(self._llm.generate(prompts, params, use_tqdm=False)):
            [output] = result.outputs
            text, is_truncated = output.text, output.finish_reason == "length"
            for stop in requests[index].sampling_params.stop:
                text = text.partition(stop)[0]
            yield index, Completion(text, len(output.token_ids), is_truncated)

    def close(self) -> None:
        pass

    def _build_tuning_arguments(self, request: EngineRequest) -> dict[str, Any]:
        if not self._is_tuned:
            return {}
        stops, keep_special_tokens = request.sampling_params.stop, False
        return {
            "skip_clone": True,
            "stop_token_ids": self._find_stop_token_ids(stops, keep_special_tokens),
            # Otherwise the text before the newline in a stop token such as ".\n" is lost.
            "include_stop_str_in_output": True,
        }


def create_model(variant: SweepVariant, model_name: str, dtype: str) -> Model:
    """Return the model `model_name` on the engine of `variant`."""
    overrides = {} if variant.share_partial_blocks else {"vllm.scheduler_cls": ""}
    _, preset = find_preset(model_name, {"model.context": 4096} | overrides)
    if variant.engine in ("vllm", "transformers"):
        return Model(model_name, resolve_engine_spec(preset, variant.engine, dtype))

    is_tuned = variant.engine == "plain-tuned"
    llm_arguments = {}
    if is_tuned:
        llm_arguments = get_tuned_vllm_arguments() | {"prefix_caching_hash_algo": "xxhash"}
    if not gpus.list_visible_gpus():
        llm_arguments["enable_chunked_prefill"] = False  # vLLM 0.32 crashes otherwise.
    spec = resolve_engine_spec(preset, "vllm", dtype)
    llm = start_vllm(preset.id, dtype, **llm_arguments)
    engine = PlainVllmEngine(llm, spec.checkpoint, is_tuned=is_tuned)
    return Model(model_name, replace(spec, start=lambda: engine))


def count_journal_completions(run_directory: RunDirectory) -> int:
    """Count the journal entries that are JSON arrays. Headers and clusterings are objects."""
    paths = run_directory.path.glob("journal/*/*")
    return sum(path.read_bytes().count(b"]\n") for path in paths)


def time_sweep(variant: SweepVariant, arguments: argparse.Namespace) -> SweepResult:
    """Run `METHODS` on every task and seed in `arguments`."""
    start_time = time.perf_counter()
    model = create_model(variant, arguments.model, arguments.dtype)
    model.generate(WARMUP_WORKLOAD.prompts, WARMUP_WORKLOAD.max_tokens, progress=False)

    shortcuts = {"stop_early": variant.stop_early, "drop_candidates": variant.prune_candidates}
    settings = expand_dotted_keys(parse_assignments(arguments.set)) | {"shortcuts": shortcuts}
    sizes = {name: getattr(arguments, name) for name in ("train", "validation", "test")}
    options = CellOptions.parse(sizes | {"settings": settings})
    encoders.load_encoder(options.settings.embedding.encoder).embed(["warm up"])
    instances = [
        TaskInstance(model, task, seed, options)
        for task in map(hintmix.load_task, arguments.tasks)
        for seed in range(arguments.seeds)
    ]
    cells = [ExperimentCell(instance, method) for instance in instances for method in METHODS]
    startup_seconds = time.perf_counter() - start_time

    with TemporaryDirectory() as directory:
        run_directory = RunDirectory(directory)
        run_directory.record_plan([cell.id for cell in cells], {})
        start_time = time.perf_counter()
        run_cells(cells, run_directory, progress=True)
        seconds = time.perf_counter() - start_time
        report = run_directory.read_report()
        assert len(report.done) == len(cells), report.failed
        request_count = count_journal_completions(run_directory)
    mean_score = fmean(summary.score for _, summary in report.done)
    return SweepResult(startup_seconds, seconds, request_count, mean_score)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--dtype", default="bfloat16")
    default_tasks = ["ii/singular_to_plural", "ii/first_word_letter", "ii/translation_en-es"]
    parser.add_argument("--tasks", nargs="+", default=default_tasks)
    parser.add_argument("--seeds", type=int, default=2)
    for split_name in ("train", "validation", "test"):
        parser.add_argument(f"--{split_name}", type=int)
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument(
        "--variants",
        dest="variant_names",
        nargs="+",
        choices=VARIANTS,
        default=[name for name in DEFAULT_VARIANT_NAMES if "vllm" not in name or find_spec("vllm")],
        help="the variants to time; the first is the baseline",
    )
    arguments = parser.parse_args()

    print_header(
        f"{arguments.model}, {arguments.dtype}",
        *("Variant", "Seconds", f"Speedup over {arguments.variant_names[0]}"),
        *("Requests", "Mean score", "Startup"),
    )
    baseline_seconds = None
    for name in arguments.variant_names:
        result = run_isolated(time_sweep, VARIANTS[name], arguments)
        if baseline_seconds is None:
            baseline_seconds = result.seconds
        print_row(
            name,
            f"{result.seconds:.0f}",
            f"{baseline_seconds / result.seconds:.2f}x",
            f"{result.request_count:,}",
            f"{result.mean_score:.1f}",
            f"{result.startup_seconds:.0f} s",
        )


if __name__ == "__main__":
    main()
