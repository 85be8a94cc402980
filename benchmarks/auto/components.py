"""Measures each component of `auto` against the same prompt without it, on the tuning tasks.

    python benchmarks/auto/components.py

No test row is used. Completions are cached in the journal in --out, for later runs.
"""

import argparse
import json
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import hintmix
from hintmix.core.prompt import Expert, PromptMixture, make_demos
from hintmix.experiments.options import CellOptions
from hintmix.experiments.search_context import ModelSearchContext
from hintmix.experiments.task_instance import TaskInstance
from hintmix.inference.batcher import RequestBatcher
from hintmix.inference.journal import Journal
from hintmix.methods.auto.coverage import select_coverage_demos
from hintmix.methods.auto.demo_selection import build_retrieval_mixture, build_routed_mixture
from hintmix.methods.auto.evaluator import Candidate, CandidateEvaluator
from hintmix.methods.auto.instruction_variants import (
    PER_EXPERT_VARIANT_GENERATORS,
    SHARED_VARIANT_GENERATORS,
)
from hintmix.methods.context import SearchContext
from hintmix.methods.mop import run_kmeans_auto
from hintmix.reports.statistics import Estimate, average_estimates, estimate_mean
from hintmix.results.run_directory import RunDirectory
from hintmix.utils.progress import Progress

TUNING_TASKS = [
    *("starter/tickets", "starter/conversions", "ii/antonyms", "ii/negation"),
    *("ii/auto_categorization", "ii/larger_animal", "ii/sentiment", "bbii/implicatures"),
]
# Pairs of candidate names: one with the component, and its baseline.
COMPARISONS = [
    ("random", "random, no label scoring"),
    ("coverage", "random"),
    ("3x coverage", "3x random"),
    ("3x coverage", "coverage"),
    ("routed, coverage", "routed, random"),
    ("nearest", "random"),
    ("2x coverage and nearest", "nearest"),
    ("proposal 1", "random"),
    ("hint 1", "random"),
    ("merged hints", "hint 1"),
    ("a hint for each expert", "routed, coverage"),
    ("a proposal for each expert", "routed, coverage"),
]


def build_demo_mixtures(context: SearchContext) -> dict[str, PromptMixture]:
    """Return a prompt with the task's instruction for each demo selection strategy, by name."""
    demo_count, all_indices = context.demo_count, range(len(context.train))
    fixed_demos = {
        "random": make_demos(context.train[:demo_count]),
        "3x random": make_demos(context.train[: 3 * demo_count]),
        "coverage": select_coverage_demos(context, all_indices, demo_count),
        "3x coverage": select_coverage_demos(context, all_indices, 3 * demo_count),
    }
    mixtures = {
        name: PromptMixture(experts=(Expert(context.instruction, demos=demos),))
        for name, demos in fixed_demos.items()
    }

    mixtures["routed, random"] = routed_mixture = build_routed_mixture(context)
    clustering = run_kmeans_auto(context, context.embed_texts([row.input for row in context.train]))
    experts = tuple(
        Expert(context.instruction, demos=select_coverage_demos(context, members, demo_count))
        for members in clustering.members
    )
    mixtures["routed, coverage"] = PromptMixture(experts=experts, router=routed_mixture.router)

    mixtures["nearest"] = build_retrieval_mixture(context, ())
    shared_demos = select_coverage_demos(context, all_indices, 2 * demo_count)
    mixtures["2x coverage and nearest"] = build_retrieval_mixture(context, shared_demos)
    return mixtures


async def evaluate_components(context: SearchContext, row_count: int) -> dict[str, Candidate]:
    """Return the candidates of `COMPARISONS` that apply to the task, scored on `row_count` rows."""
    evaluator = CandidateEvaluator(context)
    [framing, *_] = await context.rank_framings(with_demos=True)
    zero_offsets = (0.0,) * len(context.labels) if context.supports_label_scoring(framing) else ()
    candidates: dict[str, Candidate] = {}

    async def add_candidates(
        mixtures: dict[str, PromptMixture], label_offsets: tuple[float, ...]
    ) -> None:
        overrides = {"framing": framing, "label_offsets": label_offsets}
        new_candidates = [
            Candidate(name, mixture.model_copy(update=overrides))
            for name, mixture in mixtures.items()
        ]
        await evaluator.evaluate_candidates("evaluating components", new_candidates, row_count)
        candidates.update((candidate.name, candidate) for candidate in new_candidates)

    demo_mixtures = build_demo_mixtures(context)
    await add_candidates(demo_mixtures, zero_offsets)
    if zero_offsets:
        await add_candidates({"random, no label scoring": demo_mixtures["random"]}, ())
    compared_names = {name for name, _ in COMPARISONS}
    for generators, parent_name in (
        (SHARED_VARIANT_GENERATORS, "random"),
        (PER_EXPERT_VARIANT_GENERATORS, "routed, coverage"),
    ):
        for generate_variants in generators.values():
            variants = await generate_variants(evaluator, candidates[parent_name])
            variants = {name: variants[name] for name in variants if name in compared_names}
            await add_candidates(variants, zero_offsets)
    return candidates


def estimate_gain(candidate: Candidate, baseline: Candidate) -> Estimate:
    """Estimate the mean paired difference between the scores of `candidate` and `baseline`."""
    differences = (a - b for a, b in zip(candidate.scores, baseline.scores, strict=True))
    return estimate_mean({0: list(enumerate(differences))})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="smollm2-360m")
    parser.add_argument("--tasks", nargs="+", default=TUNING_TASKS)
    parser.add_argument("--rows", type=int, default=64, help="rows per candidate")
    parser.add_argument("--out", type=Path, default=Path("runs/components"))
    arguments = parser.parse_args()

    gains: dict[tuple[str, str], list[Estimate]] = defaultdict(list)
    model, options = hintmix.load_model(arguments.model), CellOptions(train=100, validation=100)
    journal_directory = RunDirectory(arguments.out).get_journal_directory(model.fingerprint)
    with closing(Journal(journal_directory)) as journal, Progress() as progress:
        batcher = RequestBatcher(lambda _: journal, progress)
        for task_name in arguments.tasks:
            instance = TaskInstance(model, hintmix.load_task(task_name), 0, options)
            context = ModelSearchContext(instance.search_data, model, journal)
            candidates = batcher.run(evaluate_components(context, arguments.rows))
            scores = {name: round(100 * candidates[name].mean_score) for name in candidates}
            print(task_name, json.dumps(scores), flush=True)
            for name, baseline_name in COMPARISONS:
                if name in candidates and baseline_name in candidates:
                    gain = estimate_gain(candidates[name], candidates[baseline_name])
                    gains[name, baseline_name].append(gain)

    print("\n| Component | Baseline | Tasks | Gain | 95% interval |\n" + "| --- " * 5 + "|")
    for (name, baseline_name), task_gains in gains.items():
        gain = average_estimates(task_gains)
        interval = "{:+.1f} to {:+.1f}".format(*gain.interval)
        print(f"| {name} | {baseline_name} | {len(task_gains)} | {gain.mean:+.1f} | {interval} |")


if __name__ == "__main__":
    main()
