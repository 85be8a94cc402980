"""Times hintmix's transformers engine and other engines, with the same model, dtype and cores.

Run it on an idle machine, in an environment that has vLLM:

    python benchmarks/speed/engines.py
"""

import argparse
import time
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from engine_loaders import ENGINE_LOADERS
from isolation import run_isolated
from reporting import print_header, print_row
from workloads import WARMUP_WORKLOAD, WORKLOAD_BUILDERS, Workload

# These engines are slow, so they run a sample: evenly spaced chunks of consecutive requests.
_SAMPLE_SIZES = {"transformers": 300, "generate_batch": 300}
_SAMPLE_CHUNK_SIZE = 50


class WorkloadResult(NamedTuple):
    requests_per_second: float
    outputs: dict[int, str]
    """By prompt index."""


def time_engine(
    engine_name: str, model_name: str, dtype: str, workloads: dict[str, Workload]
) -> tuple[float, dict[str, WorkloadResult]]:
    """Return the engine's startup time in seconds, and its result on each of `workloads`."""
    start_time = time.perf_counter()
    generate_texts = ENGINE_LOADERS[engine_name](model_name, dtype)
    generate_texts(WARMUP_WORKLOAD)
    startup_seconds = time.perf_counter() - start_time

    results = {}
    for name, workload in workloads.items():
        prompt_count = len(workload.prompts)
        stride = max(1, prompt_count // _SAMPLE_SIZES.get(engine_name, prompt_count))
        indices = [i for i in range(prompt_count) if (i // _SAMPLE_CHUNK_SIZE) % stride == 0]
        start_time = time.perf_counter()
        outputs = generate_texts(replace(workload, prompts=[workload.prompts[i] for i in indices]))
        rate = len(indices) / (time.perf_counter() - start_time)
        results[name] = WorkloadResult(rate, dict(zip(indices, outputs, strict=True)))
    return startup_seconds, results


def build_workloads(names: list[str], task_names: list[str], row_count: int) -> dict[str, Workload]:
    """Return a joint search for each task, and each other workload for the first task."""
    workloads = {}
    for name in names:
        build_workload = WORKLOAD_BUILDERS[name]
        if name == "joint-search":  # Its gain from prefix sharing depends on the input length.
            for task_name in task_names:
                workloads[f"{name} {task_name}"] = build_workload(task_name, row_count)
        else:
            workloads[name] = build_workload(task_names[0], row_count)
    return workloads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument(
        "--tasks", nargs="+", default=["ii/antonyms", "ii/sentiment", "ii/negation"]
    )
    parser.add_argument("--rows", type=int, default=50, help="rows per region")
    parser.add_argument(
        "--workloads", nargs="+", choices=WORKLOAD_BUILDERS, default=["joint-search"]
    )
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=[name for name in ENGINE_LOADERS if name != "hintmix"],
        default=[name for name in ("vllm", "transformers") if find_spec(name)],
        help="engines to compare with; all except vllm run only the first workload",
    )
    arguments = parser.parse_args()

    all_workloads = build_workloads(arguments.workloads, arguments.tasks, arguments.rows)
    first_workload = dict(islice(all_workloads.items(), 1))
    print_header(
        f"{arguments.model}, {arguments.dtype}",
        *("Engine", "Workload", "Requests", "Requests/s", "hintmix's speedup"),
        *("Identical outputs", "Startup"),
    )
    hintmix_results: dict[str, WorkloadResult] = {}
    for engine_name in ("hintmix", *arguments.peers):
        # The other engines are slow, or are ablations of a single technique.
        workloads = all_workloads if engine_name in ("hintmix", "vllm") else first_workload
        startup_seconds, results = run_isolated(
            time_engine, engine_name, arguments.model, arguments.dtype, workloads
        )
        if engine_name == "hintmix":
            hintmix_results = results
        for workload_name, (rate, outputs) in results.items():
            hintmix_rate, hintmix_outputs = hintmix_results[workload_name]
            match_fraction = fmean(text == hintmix_outputs[i] for i, text in outputs.items())
            print_row(
                engine_name,
                workload_name,
                f"{len(outputs):,}",
                f"{rate:.1f}",
                f"{hintmix_rate / rate:.2f}x",
                f"{match_fraction:.0%}",
                f"{startup_seconds:.0f} s",
            )


if __name__ == "__main__":
    main()
