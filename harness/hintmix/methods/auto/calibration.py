"""Fits per-label offsets that remove a model's label bias from its logprobs."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from hintmix.core.task import LabelAliases, Row, normalize_text

_NEWTON_STEPS = 30
# Bounds the offset of a label that is rare, or that the model never predicts.
_L2_PENALTY = 0.1


def estimate_label_priors(labels: Sequence[LabelAliases], rows: Sequence[Row]) -> list[float]:
    """Return the smoothed frequency of each of `labels` among the answers of `rows`."""
    counts = Counter(normalize_text(row.answers[0]) for row in rows)
    smoothed_counts = [
        0.5 + sum(counts[alias] for alias in set(map(normalize_text, aliases)))
        for aliases in labels
    ]
    return [count / sum(smoothed_counts) for count in smoothed_counts]


def fit_label_offsets(
    label_logprobs: Sequence[Sequence[float]], label_priors: Sequence[float]
) -> tuple[float, ...]:
    """Return offsets with which the labels' mean probabilities are close to `label_priors`.

    No individual row's answer is used, so the same rows can also score the result.
    """
    logprobs = np.array(label_logprobs)
    expected_counts = len(label_logprobs) * np.array(label_priors)
    initial_offsets = np.log(label_priors) - logprobs.mean(axis=0)
    offsets = initial_offsets.copy()
    for _ in range(_NEWTON_STEPS):
        logits = logprobs + offsets
        probabilities = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        counts = probabilities.sum(axis=0)
        gradient = expected_counts - counts - _L2_PENALTY * (offsets - initial_offsets)
        hessian = np.diag(counts + _L2_PENALTY) - probabilities.T @ probabilities
        step = np.linalg.solve(hessian, gradient)
        offsets += step / max(1, np.abs(step).max())  # Clipping prevents overshooting.
    return tuple((offsets - offsets.mean()).round(3).tolist())
