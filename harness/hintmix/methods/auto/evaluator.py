"""Evaluates candidate prompts incrementally, on the same rows in the same order."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from hintmix.core.prompt import Expert, PromptMixture
from hintmix.core.request import ModelOutput
from hintmix.core.routing import Route, VectorSearch, apply_label_offsets, route_inputs
from hintmix.core.task import Row, normalize_text
from hintmix.methods.auto.calibration import estimate_label_priors, fit_label_offsets
from hintmix.methods.context import EvaluationItem, SearchContext


@dataclass(eq=False)
class Candidate:
    name: str
    mixture: PromptMixture
    """It has a framing. Any `label_offsets` are refitted after each evaluation."""
    outputs: list[ModelOutput] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    """Both are for a prefix of the evaluator's rows."""

    @property
    def mean_score(self) -> float:
        return fmean(self.scores)

    @property
    def tokens_per_row(self) -> float:
        return fmean(output.prompt_tokens + output.output_tokens for output in self.outputs)


class CandidateEvaluator:
    """Its rows are the validation rows, then the training rows.

    A row's prompt never contains a demo that would leak the row's answer.
    """

    def __init__(self, context: SearchContext) -> None:
        self.context = context
        self.rows = [*context.validation, *context.train]
        self._vectors = np.concatenate(
            [
                context.embed_texts([row.input for row in rows]).vectors
                for rows in (context.validation, context.train)
            ]
        )
        self._index_by_input = {row.input: index for index, row in enumerate(self.rows)}
        self._label_priors = estimate_label_priors(context.labels, self.rows)
        self._inputs_by_group: dict[str, set[str]] = defaultdict(set)
        self._inputs_by_pair: dict[tuple[str, str], set[str]] = defaultdict(set)
        for row in self.rows:
            self._inputs_by_group[_get_group_key(row)].add(row.input)
            self._inputs_by_pair[_get_pair(row)].add(row.input)

    async def evaluate_candidates(
        self, phase: str, candidates: Sequence[Candidate], row_count: int
    ) -> None:
        """Extend the outputs and scores of each of `candidates` to the first `row_count` rows."""
        groups: dict[tuple[Candidate, Expert], list[int]] = defaultdict(list)
        for candidate in candidates:
            row_indices = range(len(candidate.outputs), min(row_count, len(self.rows)))
            routes = self.route_rows(candidate.mixture, row_indices)
            for index, route in zip(row_indices, routes, strict=True):
                groups[candidate, route.expert].append(index)
        items = [
            EvaluationItem(
                expert,
                [self.rows[index] for index in indices],
                candidate.mixture.framing,
                scores_labels=bool(candidate.mixture.label_offsets),
            )
            for (candidate, expert), indices in groups.items()
        ]
        group_outputs = await self.context.generate_outputs(phase, items)
        new_outputs: dict[Candidate, dict[int, ModelOutput]] = defaultdict(dict)
        for ((candidate, _), indices), outputs in zip(groups.items(), group_outputs, strict=True):
            new_outputs[candidate].update(zip(indices, outputs, strict=True))
        for candidate, outputs_by_index in new_outputs.items():
            candidate.outputs += [outputs_by_index[index] for index in sorted(outputs_by_index)]
            self._update_scores(candidate)

    def route_rows(self, mixture: PromptMixture, row_indices: Sequence[int]) -> list[Route]:
        """Return the route of each row in `row_indices`, without the demos that would leak."""
        rows = [self.rows[index] for index in row_indices]
        search = VectorSearch(
            embed_inputs=lambda _: self._vectors[list(row_indices)],
            embed_demo_inputs=lambda texts: self._vectors[[self._index_by_input[t] for t in texts]],
            find_nearest_neighbors=self.context.find_nearest_neighbors,
        )
        excluded_inputs = list(map(self._get_leaking_inputs, rows))
        return route_inputs(mixture, [row.input for row in rows], search, excluded_inputs)

    def _get_leaking_inputs(self, row: Row) -> set[str]:
        """Return the inputs of the rows in the group of `row`, and of its reversed pair."""
        normalized_input, normalized_answer = _get_pair(row)
        reversed_inputs = self._inputs_by_pair.get((normalized_answer, normalized_input), set())
        return self._inputs_by_group[_get_group_key(row)] | reversed_inputs

    def _update_scores(self, candidate: Candidate) -> None:
        outputs = candidate.outputs
        if logprobs := [output.label_logprobs for output in outputs if output.label_logprobs]:
            offsets = fit_label_offsets(logprobs, self._label_priors)
            candidate.mixture = candidate.mixture.model_copy(update={"label_offsets": offsets})
            outputs = [apply_label_offsets(o, self.context.labels, offsets) for o in outputs]
        pairs = zip(self.rows, outputs, strict=False)
        candidate.scores = [self.context.score_output(*pair) for pair in pairs]


def _get_group_key(row: Row) -> str:
    return normalize_text(row.group_key or row.input)


def _get_pair(row: Row) -> tuple[str, str]:
    return normalize_text(row.input), normalize_text(row.answers[0])
