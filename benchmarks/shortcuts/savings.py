"""Counts the output tokens that early stopping saves, and how often a draft matches the output.

    python benchmarks/shortcuts/savings.py [MODEL]

Each task contributes 8 training or validation rows in 4 framings, with 0 and with 3 demos.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import hintmix
from hintmix.core.prompt import FRAMINGS, make_demos
from hintmix.core.rendering import render_prompt
from hintmix.core.request import Draft, EarlyStopCondition, ModelOutput
from hintmix.core.task import Row
from hintmix.engines.base import Completion, EngineRequest
from hintmix.experiments.options import CellOptions
from hintmix.experiments.search_data import SearchData
from hintmix.experiments.task_instance import TaskInstance
from hintmix.inference.model import Model
from hintmix.scoring.base import SCORING_RULES
from hintmix.scoring.scorer import Scorer

TASKS = (
    *("ii/antonyms", "ii/singular_to_plural", "ii/sentiment", "ii/larger_animal", "ii/sum"),
    *("ii/negation", "ii/synonyms", "ii/taxonomy_animal", "ii/orthography_starts_with"),
    *("ii/common_concept", "ii/informal_to_formal", "starter/tickets"),
    *("bbh/boolean_expressions", "bbh/sports_understanding", "bbh/hyperbaton"),
)
ROW_COUNT = 8
DEMO_COUNTS = (0, 3)


class OutputSample(NamedTuple):
    row: Row
    demo_count: int
    draft: Draft
    prefixes: list[str]
    """The output's text after each token but the last."""
    completion: Completion

    def compute_score(self, scorer: Scorer) -> float:
        text = self.completion.text.strip()
        output = ModelOutput(text, "truncated" if self.completion.truncated else "complete")
        return scorer.score_output(self.row, output).score


def make_recorder(prefixes: list[str]) -> EarlyStopCondition:
    """Return a condition that never stops a request, and appends each text to `prefixes`."""

    def record_prefix(text: str) -> bool:
        prefixes.append(text)
        return False

    return EarlyStopCondition("recorder", record_prefix)


def generate_samples(model: Model, data: SearchData) -> Iterator[OutputSample]:
    """Generate the full output for each framing, demo count and row."""
    rows = [*data.validation, *data.train[max(DEMO_COUNTS) :]][:ROW_COUNT]
    template = data.options.settings.layout
    pending: list[tuple[EngineRequest, Row, int, Draft, list[str]]] = []
    for framing, demo_count, row in product(FRAMINGS, DEMO_COUNTS, rows):
        demos = make_demos(data.train[:demo_count])
        prompt = render_prompt(framing, template, data.instruction, row.input, demos)
        [token_ids] = model.checkpoint.tokenizer.encode([prompt])
        [draft] = data.drafts.get_drafts(framing, [row])
        prefixes: list[str] = []
        request = EngineRequest(token_ids, data.sampling_params, early_stop=make_recorder(prefixes))
        pending.append((request, row, demo_count, draft, prefixes))
    pending.sort(key=lambda item: item[0].prompt_token_ids.tobytes())
    for index, completion in model.load().generate([request for request, *_ in pending]):
        yield OutputSample(*pending[index][1:], completion)


def count_tokens_until_stop(sample: OutputSample, scorer: Scorer, data: SearchData) -> int:
    """Return the output length of `sample` with early stopping, which must keep its score."""
    condition = scorer.make_early_stop_condition(sample.row, "<think>", data.sampling_params.stop)
    for token_count, prefix in enumerate(sample.prefixes, 1):
        if condition and condition.should_stop(prefix):
            score = scorer.score_output(sample.row, ModelOutput(prefix.strip(), "complete")).score
            if score != sample.compute_score(scorer):
                raise AssertionError(f"Stopping at {prefix!r} changes the score of {sample}.")
            return token_count
    return sample.completion.output_token_count


def main(model_name: str = "smollm2-135m") -> None:
    early_stop_counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    draft_counts: dict[int, Counter[str]] = defaultdict(Counter)
    with hintmix.load_model(model_name, "transformers") as model:
        decode = model.checkpoint.tokenizer.decode
        for task_name in TASKS:
            data = TaskInstance(model, hintmix.load_task(task_name), 0, CellOptions()).search_data
            for sample in generate_samples(model, data):
                for rule in SCORING_RULES:
                    scorer = Scorer(data.scorer.metric_name, rule, data.scorer.labels)
                    early_stop_counts[scorer.metric_name, rule].update(
                        requests=1,
                        full_tokens=sample.completion.output_token_count,
                        stopped_tokens=count_tokens_until_stop(sample, scorer, data),
                    )
                draft, is_correct = sample.draft, sample.compute_score(data.scorer) == 1
                expected_prefixes = [decode(draft[:length]) for length in range(1, len(draft) + 1)]
                is_match = sample.prefixes[: len(draft)] == expected_prefixes
                draft_counts[sample.demo_count].update(
                    requests=1, correct=is_correct, correct_and_matching=is_correct and is_match
                )
    for (metric_name, rule), counts in early_stop_counts.items():
        saved_fraction = 1 - counts["stopped_tokens"] / counts["full_tokens"]
        print(f"{metric_name}, {rule}: {dict(counts)}, {saved_fraction:.0%} saved")
    for demo_count, counts in draft_counts.items():
        print(f"drafts, {demo_count} demos: {dict(counts)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
