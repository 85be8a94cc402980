"""Successive halving within a token budget, and the final selection among candidates."""

from collections.abc import Sequence
from math import ceil, log2, sqrt
from statistics import fmean, stdev

from hintmix.errors import BudgetExceededError
from hintmix.methods.auto.evaluator import Candidate, CandidateEvaluator

COST_PROBE_ROWS = 2
"""Enough rows to measure a candidate's tokens per row."""
# Scores on fewer rows are too noisy to eliminate a candidate.
_MIN_ELIMINATION_ROWS = 16


async def run_successive_halving(
    evaluator: CandidateEvaluator, phase: str, candidates: Sequence[Candidate], token_budget: float
) -> list[Candidate]:
    """Return the last two or more of `candidates`, best first. Ties keep their order.

    Each round gets an equal part of `token_budget`. If that is too little for all the candidates,
    the last ones are dropped before the first round.
    """
    context = evaluator.context
    token_limit = context.tokens_used + token_budget
    if not await evaluate_within_budget(evaluator, phase, candidates, COST_PROBE_ROWS):
        return [candidate for candidate in candidates if candidate.scores][:1]
    survivors = list(candidates)

    def count_round_rows() -> int:
        round_budget = (token_limit - context.tokens_used) / max(1, ceil(log2(len(survivors))))
        return count_affordable_rows(evaluator, survivors, round_budget)

    min_row_count = min(_MIN_ELIMINATION_ROWS, len(evaluator.rows))
    while len(survivors) > 2 and count_round_rows() < min_row_count:
        survivors.pop()
    while True:
        await evaluate_within_budget(evaluator, phase, survivors, count_round_rows())
        ranking = _rank_candidates(survivors)
        if len(survivors) <= 2 or count_common_rows(survivors) == len(evaluator.rows):
            return ranking
        top_half = ranking[: ceil(len(survivors) / 2)]
        survivors = [candidate for candidate in survivors if candidate in top_half]


def count_affordable_rows(
    evaluator: CandidateEvaluator, candidates: Sequence[Candidate], token_budget: float
) -> int:
    """Return the row count that all `candidates` can reach with `token_budget` more tokens."""
    row_count = count_common_rows(candidates)
    while row_count < len(evaluator.rows):
        token_budget -= sum(c.tokens_per_row for c in candidates if len(c.scores) <= row_count)
        if token_budget < 0:
            break
        row_count += 1
    return row_count


async def evaluate_within_budget(
    evaluator: CandidateEvaluator, phase: str, candidates: Sequence[Candidate], row_count: int
) -> bool:
    """Evaluate `candidates` on up to `row_count` rows, and return whether the budget sufficed.

    The budget check assumes outputs of `max_tokens`, so a rejected step is retried at half size.
    """
    row_count = min(row_count, len(evaluator.rows))
    step = row_count - count_common_rows(candidates)
    while (scored_count := count_common_rows(candidates)) < row_count:
        try:
            next_count = min(row_count, scored_count + step)
            await evaluator.evaluate_candidates(phase, candidates, next_count)
        except BudgetExceededError:
            if not (step := step // 2):
                return False
    return True


def count_common_rows(candidates: Sequence[Candidate]) -> int:
    """Return the number of rows on which all `candidates` have been scored."""
    return min(len(candidate.scores) for candidate in candidates)


def select_within_tolerance(candidates: Sequence[Candidate], tolerance: float) -> Candidate:
    """Return the first candidate within `tolerance` paired standard errors of the best."""
    best_scores = _rank_candidates(candidates)[0].scores
    row_count = count_common_rows(candidates)

    def is_within_tolerance(candidate: Candidate) -> bool:
        differences = [best_scores[index] - candidate.scores[index] for index in range(row_count)]
        max_gap = tolerance * stdev(differences) / sqrt(row_count) if row_count > 1 else 0
        return fmean(differences) <= max_gap

    return next(filter(is_within_tolerance, candidates))


def _rank_candidates(candidates: Sequence[Candidate]) -> list[Candidate]:
    row_count = count_common_rows(candidates)
    return sorted(candidates, key=lambda candidate: -sum(candidate.scores[:row_count]))
