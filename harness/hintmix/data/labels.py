"""Infer class labels from a table's answers, and find duplicate inputs with conflicting answers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from hintmix.core.task import LabelAliases, Row, normalize_text
from hintmix.scoring.text import tokenize_words

_MAX_LABEL_COUNT = 100


def infer_labels(rows: Sequence[Row], is_classification: bool = False) -> tuple[LabelAliases, ...]:
    """Return the distinct answers of `rows` if they form a closed label set, otherwise `()`.

    Answers with the same word tokens are one label, spelled as in the first row that has it.

    Args:
        rows: Labeled rows. Only the first answer of each is used.
        is_classification: The task is known to be classification, so skip the closed-set check.
    """
    labels_by_tokens = {tokenize_words(row.answers[0]): row.answers[0] for row in reversed(rows)}
    label_counts = Counter(tokenize_words(row.answers[0]) for row in rows)
    singleton_count = sum(count == 1 for count in label_counts.values())
    # Good-Turing: the fraction of singletons estimates the probability of an unseen answer.
    is_closed_set = len(label_counts) <= _MAX_LABEL_COUNT and singleton_count <= len(rows) / 20
    if not (is_classification or is_closed_set):
        return ()
    return tuple((labels_by_tokens[tokens],) for tokens in sorted(labels_by_tokens))


def find_label_conflicts(rows: Iterable[Row]) -> list[list[Row]]:
    """Return the groups of `rows` that have the same normalized input and no answer in common."""
    rows_by_input = defaultdict(list)
    for row in rows:
        rows_by_input[normalize_text(row.input)].append(row)
    return [
        group
        for group in rows_by_input.values()
        if len(group) > 1
        and not set.intersection(*(set(map(tokenize_words, row.answers)) for row in group))
    ]
