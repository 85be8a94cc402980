"""Selects demos that cover the training inputs and every label, by greedy facility location."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from hintmix.core.prompt import Demo, make_demos
from hintmix.core.task import Row, normalize_text
from hintmix.methods.context import SearchContext

# Time and memory are quadratic in the number of rows.
_MAX_ROW_COUNT = 2000


def select_coverage_demos(
    context: SearchContext, row_indices: Sequence[int], count: int
) -> tuple[Demo, ...]:
    """Select `count` of the training rows in `row_indices`, with the most typical one last.

    Each step takes a label with the fewest demos so far, and its row that most increases the sum of
    all rows' similarities to their nearest demo.
    """
    row_indices = list(row_indices[:_MAX_ROW_COUNT])
    rows = [context.train[index] for index in row_indices]
    vectors = context.embed_texts([row.input for row in context.train]).vectors[row_indices]
    # Rounding keeps the last bits, which vary with the hardware, from breaking ties.
    similarity = (vectors @ vectors.T).round(4)
    labels = [normalize_text(row.answers[0]) if context.labels else "" for row in rows]
    coverage = np.full(len(rows), -1, dtype=np.float32)
    label_counts: Counter[str] = Counter()
    remaining_indices = list(range(len(rows)))
    selected_rows: list[Row] = []
    while remaining_indices and len(selected_rows) < count:
        gains = np.maximum(similarity, coverage).sum(axis=1, dtype=np.float64).round(4)
        best = min(remaining_indices, key=lambda i: (label_counts[labels[i]], -gains[i]))
        coverage = np.maximum(coverage, similarity[best])
        label_counts[labels[best]] += 1
        selected_rows.append(rows[best])
        remaining_indices = [i for i in remaining_indices if rows[i].input != rows[best].input]
    return make_demos(reversed(selected_rows))
