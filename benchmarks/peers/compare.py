"""Compares `auto` with the GEPA and DSPy packages, on the same model, splits and metric.

    pip install dspy==3.5.1 gepa==0.1.4 optuna && python benchmarks/peers/compare.py

MIPROv2 runs first. GEPA's token budget is what MIPROv2 used, and `auto`'s is half of that.
"""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, redirect_stdout
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import hintmix
from gepa_adapter import run_gepa
from hintmix.core.prompt import Expert
from hintmix.experiments.config import resolve_experiment
from hintmix.experiments.options import CellOptions
from hintmix.experiments.search_context import ModelSearchContext
from hintmix.experiments.task_instance import TaskInstance
from hintmix.inference.batcher import RequestBatcher
from hintmix.inference.journal import Journal
from hintmix.methods.baselines import sample_demos
from hintmix.reports.statistics import Estimate, average_estimates, estimate_mean
from hintmix.results.run_directory import RunDirectory
from hintmix.utils.progress import Progress
from mipro_adapter import run_mipro
from model_client import ModelClient, ThreadSafeBatcher


class OptimizerResult(NamedTuple):
    """The result of one optimizer on one task."""

    test_scores: list[float]
    search_tokens: int
    """Excludes the test, and framing selection, which all three optimizers share."""


def run_peer(
    instances: Sequence[TaskInstance],
    output_directory: Path,
    search: Callable[[ModelClient, int], Expert],
) -> list[OptimizerResult]:
    """Call `search(client, instance_index)` for all `instances` in threads; test each prompt."""
    model = instances[0].model
    journal_directory = RunDirectory(output_directory).get_journal_directory(model.fingerprint)
    with closing(Journal(journal_directory)) as journal:
        framing_batcher = RequestBatcher(lambda _: journal, Progress(False))
        shared_batcher = ThreadSafeBatcher(model, journal)
        clients = []
        for instance in instances:
            data = instance.search_data
            context = ModelSearchContext(data, model, journal)
            framings = {
                with_demos: framing_batcher.run(context.rank_framings(with_demos=with_demos))[0]
                for with_demos in (False, True)
            }
            clients.append(ModelClient(shared_batcher, data, framings, sample_demos(context)))

        def search_and_test(index: int) -> OptimizerResult:
            client, test_rows = clients[index], instances[index].test_rows
            expert = search(client, index)
            search_tokens = client.tokens_used
            outputs = client.generate_outputs(expert, [row.input for row in test_rows])
            test_scores = list(map(client.score_output, test_rows, outputs))
            return OptimizerResult(test_scores, search_tokens)

        with ThreadPoolExecutor(len(clients)) as pool, redirect_stdout(sys.stderr):
            return list(pool.map(search_and_test, range(len(clients))))


def format_results(results: Sequence[OptimizerResult]) -> str:
    """Format the mean test score and the mean search tokens of `results` as a table cell."""
    score = 100 * fmean(fmean(result.test_scores) for result in results)
    return f"{score:.1f} ({fmean(result.search_tokens for result in results):,.0f})"


def estimate_difference(result: OptimizerResult, baseline: OptimizerResult) -> Estimate:
    """Estimate the mean paired difference between the test scores of `result` and `baseline`."""
    differences = (a - b for a, b in zip(result.test_scores, baseline.test_scores, strict=True))
    return estimate_mean({0: list(enumerate(differences))})


def main() -> None:
    experiment = resolve_experiment(["auto-held-out"], {})
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default=experiment.models[0])
    parser.add_argument("--tasks", nargs="+", default=experiment.tasks)
    parser.add_argument("--out", type=Path, default=Path("runs/peers"))
    arguments = parser.parse_args()
    logging.getLogger("dspy").setLevel(logging.ERROR)

    sizes = experiment.model_dump(include={"train", "validation", "test"})
    model = hintmix.load_model(arguments.model)
    instances = [
        TaskInstance(model, hintmix.load_task(name), 0, CellOptions(**sizes))
        for name in arguments.tasks
    ]
    mipro_results = run_peer(instances, arguments.out, lambda client, _: run_mipro(client))
    token_budgets = [result.search_tokens for result in mipro_results]
    gepa_results = run_peer(
        instances, arguments.out, lambda client, index: run_gepa(client, token_budgets[index])
    )
    auto_results = []
    for instance, token_budget in zip(instances, token_budgets, strict=True):
        options: dict[str, Any] = sizes | {"settings": {"auto.budget": token_budget // 2}}
        result = hintmix.optimize(instance.task, model, compare=False, out=arguments.out, **options)
        test_scores = [row.score for row in result.rows]
        auto_results.append(OptimizerResult(test_scores, result.summary.usage["search"].tokens))

    print("| Test score (search tokens) | auto | MIPROv2 | GEPA |\n" + "| --- " * 4 + "|")
    columns = auto_results, mipro_results, gepa_results
    for index, name in enumerate(arguments.tasks):
        print(f"| {name} | {' | '.join(format_results([column[index]]) for column in columns)} |")
    print(f"| Mean | {' | '.join(map(format_results, columns))} |")
    for name, peer_results in (("MIPROv2", mipro_results), ("GEPA", gepa_results)):
        difference = average_estimates(list(map(estimate_difference, auto_results, peer_results)))
        interval = "{:+.1f} to {:+.1f}".format(*difference.interval)
        print(f"auto minus {name}: {difference.mean:+.1f} ({interval})")


if __name__ == "__main__":
    main()
