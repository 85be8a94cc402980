"""Finds the best candidates, and prunes the others before they have been scored on every row.

A candidate is pruned only if a score of 1 on all its remaining rows could not put it in the top k.
So the top k, and the order of ties, are those of scoring every candidate on every row.
"""

from collections.abc import Mapping, Sequence
from math import ceil, floor
from statistics import fmean

from hintmix.core.prompt import Expert
from hintmix.core.task import Row
from hintmix.methods.context import EvaluationItem, SearchContext
from hintmix.methods.settings import ShortcutSettings

# More rounds prune sooner, but give the engine smaller batches.
_ROUND_COUNT = 8
_MIN_ROWS_PER_ROUND = 4


async def select_top_candidates(
    context: SearchContext,
    phase: str,
    candidate_groups: Sequence[tuple[Sequence[Expert], Sequence[Row]]],
    top_k: int = 1,
) -> list[dict[int, float]]:
    """Rank each group's candidates on the group's rows.

    Returns:
        For each group, the mean score of each unpruned candidate, by its index, best first. The
        `top_k` best are never pruned. Tied candidates stay in index order.
    """
    prune = context.get_settings(ShortcutSettings).prune_candidates
    pruners = [
        _CandidatePruner(len(experts), len(rows), top_k, prune=prune)
        for experts, rows in candidate_groups
    ]
    while True:
        assignments, items = [], []
        for pruner, (experts, rows) in zip(pruners, candidate_groups, strict=True):
            for index, row_indices in pruner.schedule_round().items():
                assignments.append((pruner.scores[index], row_indices))
                items.append(EvaluationItem(experts[index], [rows[i] for i in row_indices]))
        if not items:
            return [pruner.rank_completed() for pruner in pruners]
        new_scores = await context.score_experts(phase, items)
        for (scores, row_indices), item_scores in zip(assignments, new_scores, strict=True):
            scores.update(zip(row_indices, item_scores, strict=True))


class _CandidatePruner:
    def __init__(self, candidate_count: int, row_count: int, top_k: int, *, prune: bool) -> None:
        self.scores: list[dict[int, float]] = [{} for _ in range(candidate_count)]
        """Each candidate's scores so far, by row index."""
        self._row_count, self._top_k = row_count, top_k
        self._rows_per_round = row_count
        if prune and candidate_count > top_k:
            self._rows_per_round = max(_MIN_ROWS_PER_ROUND, ceil(row_count / _ROUND_COUNT))

    def rank_completed(self) -> dict[int, float]:
        """Return the mean score of each candidate that has been scored on every row, best first."""
        mean_scores = {
            index: fmean(scores.values())
            for index, scores in enumerate(self.scores)
            if len(scores) == self._row_count
        }
        return dict(sorted(mean_scores.items(), key=lambda item: -item[1]))

    def schedule_round(self) -> Mapping[int, Sequence[int]]:
        """Return the row indices to score next, by candidate index."""
        candidates, rows = range(len(self.scores)), range(self._row_count)
        if not any(self.scores):
            return dict.fromkeys(candidates, rows[: self._rows_per_round])
        completed = list(self.rank_completed().items())
        if len(completed) == len(candidates):
            return {}
        if len(completed) < self._top_k:
            # Completing the current top k gives the threshold for pruning the others.
            ranking = sorted(candidates, key=lambda index: -sum(self.scores[index].values()))
            return dict.fromkeys(ranking[: self._top_k], rows[self._rows_per_round :])

        threshold_index, threshold = completed[self._top_k - 1]
        # The rows with the lowest scores so far lower a candidate's upper bound fastest.
        hardest_rows = sorted(rows, key=lambda row: fmean(s[row] for s in self.scores if row in s))
        schedule = {}
        for index, scores in enumerate(self.scores):
            pending_rows = [row for row in hardest_rows if row not in scores]
            upper_bound = fmean([*scores.values(), *[1.0] * len(pending_rows)])
            wins_tie = upper_bound == threshold and index < threshold_index
            if pending_rows and (upper_bound > threshold or wins_tie):
                # Fewer rows could not prune it, even if all of them scored 0.
                min_row_count = floor((upper_bound - threshold) * self._row_count) + 1
                schedule[index] = pending_rows[: max(min_row_count, self._rows_per_round)]
        return schedule
