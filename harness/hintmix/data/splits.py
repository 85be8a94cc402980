"""Split a task into training, validation and test rows. Test rows never depend on labels.

The RNG seed strings and the order of RNG calls determine every published split.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TypeVar

from hintmix.core.task import Row, Split, SplitSizes, Task, normalize_text
from hintmix.data.labels import infer_labels
from hintmix.errors import UsageError
from hintmix.scoring.text import tokenize_words

T = TypeVar("T")
type _RowGroup = list[Row]

_DEFAULT_ROW_COUNT = 100
_MAX_ROWS_PER_GROUP = 4


def split_task(task: Task, seed: int, sizes: SplitSizes | None = None) -> Split:
    """Split `task` deterministically by `seed`.

    `sizes` overrides `task.sizes`, and every size is an upper bound. The defaults are 100 test
    rows; 100 training rows, or half of the remaining rows if that is fewer; and up to four times
    as many validation rows. Each of `task.duplicate_groups` goes to a single split. For a user
    table with class labels, the training and validation splits are stratified by label.
    """
    sizes = sizes or SplitSizes()
    rng = random.Random(f"split {seed}")
    is_user_table = bool(task.columns)

    groups = task.duplicate_groups
    if is_user_table:
        # Prevent one frequently duplicated input from filling a split.
        groups = [group[:_MAX_ROWS_PER_GROUP] for group in groups]
    shuffled_groups = rng.sample(groups, len(groups))
    min_group_count = 2 if task.test_rows else 3
    if len(groups) < min_group_count:
        raise UsageError(
            f"{task.name} has too few distinct inputs to split into train, validation and test: "
            f"got {len(groups)}, need at least {min_group_count}. Add more rows."
        )

    if task.test_rows:
        test = _sample_test_split(task.test_rows, sizes.test or task.sizes.test, seed)
    else:
        row_count = sum(map(len, groups)) if is_user_table else len(task.rows)
        test_count = _compute_holdout_count(task, sizes, row_count)
        if is_user_table:
            shuffled_groups = _sample_by_interval(groups, test_count / row_count, rng)
        group_count = _count_leading_groups(shuffled_groups, test_count, min_remaining_groups=2)
        test = _shuffle_rows(shuffled_groups[:group_count], rng)[:test_count]
        shuffled_groups = shuffled_groups[group_count:]

    train, validation = _split_train_validation(task, sizes, shuffled_groups, test, rng)
    return Split(tuple(train), tuple(validation), tuple(test))


def _resolve_size(size: float | None, row_count: int, *, default: int) -> int:
    """Convert `size`, which is a count or a fraction of `row_count`, to a count of at least 1."""
    if size is None:
        return default
    return max(1, round(size * row_count if size < 1 else size))


def _sample_test_split(test_rows: Sequence[Row], size: float | str | None, seed: int) -> list[Row]:
    """Sample `size` of the predefined `test_rows`, or "all" of them, preserving their order."""
    row_count = len(test_rows)
    if isinstance(size, str):
        return list(test_rows)
    test_count = _resolve_size(size, row_count, default=_DEFAULT_ROW_COUNT)
    indices = random.Random(f"test {seed}").sample(range(row_count), row_count)[:test_count]
    return [test_rows[index] for index in sorted(indices)]


def _compute_holdout_count(task: Task, sizes: SplitSizes, row_count: int) -> int:
    """Return how many of `row_count` rows to hold out when `task` has no predefined test split."""
    size = sizes.test
    if size is None or size == "all":
        # Without a predefined test split, "all" means the task's default size.
        size = None if task.sizes.test == "all" else task.sizes.test
    test_count = _resolve_size(size, len(task.rows), default=_DEFAULT_ROW_COUNT)
    test_count = min(test_count, row_count * 4 // 5)
    if task.columns and not sizes.test:
        test_count = min(test_count, max(1, row_count // 5))
    return test_count


def _split_train_validation(
    task: Task, sizes: SplitSizes, groups: list[_RowGroup], test: list[Row], rng: random.Random
) -> tuple[list[Row], list[Row]]:
    """Sample training and validation rows from `groups`, which are shuffled and exclude `test`."""
    row_count = sum(map(len, groups))
    train_count = _resolve_size(
        sizes.train or task.sizes.train,
        len(task.rows),
        default=min(_DEFAULT_ROW_COUNT, row_count // 2),
    )
    validation_count = _resolve_size(
        sizes.validation or task.sizes.validation, len(task.rows), default=4 * train_count
    )
    # Reserve up to a fifth of the rows for validation, whatever training size was requested.
    train_count = min(train_count, row_count - min(validation_count, max(1, row_count // 5)))
    # Partition all groups proportionally before sampling. Otherwise, each split would consist of
    # a few complete groups.
    train_pool_size = max(train_count, row_count * train_count // (train_count + validation_count))

    is_stratified = bool(task.columns and infer_labels([row for group in groups for row in group]))
    if is_stratified:
        groups = _order_stratified(groups, get_row=lambda group: group[0])
    group_count = _count_leading_groups(groups, train_pool_size, min_remaining_groups=1)
    train_groups, validation_groups = groups[:group_count], groups[group_count:]
    if is_stratified:
        train = _sample_stratified(train_groups, train_count, rng)
        return train, _sample_stratified(validation_groups, validation_count, rng)

    held_out = list(task.test_rows or test)
    validation = _remove_reversed_pairs(task, _shuffle_rows(validation_groups, rng), held_out)
    validation = validation[:validation_count]
    train = _remove_reversed_pairs(task, _shuffle_rows(train_groups, rng), held_out + validation)
    return train[:train_count], validation


def _shuffle_rows(groups: Iterable[_RowGroup], rng: random.Random) -> list[Row]:
    rows = [row for group in groups for row in group]
    return rng.sample(rows, len(rows))


def _sample_by_interval(
    groups: list[_RowGroup], fraction: float, rng: random.Random
) -> list[_RowGroup]:
    """Shuffle `groups` so that the leading `fraction` has one group from each equal interval.

    This gives a proportional test split of a table sorted by label or date, without reading labels.
    """
    interval_count = max(1, round(fraction * len(groups)))
    boundaries = [index * len(groups) // interval_count for index in range(interval_count + 1)]
    sampled_indices = {rng.randrange(start, end) for start, end in pairwise(boundaries)}
    indices = rng.sample(range(len(groups)), len(groups))
    indices.sort(key=lambda index: index not in sampled_indices)
    return [groups[index] for index in indices]


def _sample_stratified(groups: list[_RowGroup], row_count: int, rng: random.Random) -> list[Row]:
    """Sample `row_count` rows of `groups`: one per class first, then in class proportion."""
    rows = _order_stratified(_shuffle_rows(groups, rng), get_row=lambda row: row)[:row_count]
    return rng.sample(rows, len(rows))


def _order_stratified(items: Sequence[T], get_row: Callable[[T], Row]) -> list[T]:
    """Order `items` with one per class first, and every later slice in class proportion."""
    indices_by_label = defaultdict(list)
    for index, item in enumerate(items):
        indices_by_label[tokenize_words(get_row(item).answers[0])].append(index)
    quantiles = {
        index: 0 if rank == 0 else (rank + 0.5) / len(indices)
        for indices in indices_by_label.values()
        for rank, index in enumerate(indices)
    }
    return [items[index] for index in sorted(range(len(items)), key=quantiles.__getitem__)]


def _count_leading_groups(
    groups: list[_RowGroup], min_row_count: int, *, min_remaining_groups: int
) -> int:
    """Count the leading `groups` that hold `min_row_count` rows, leaving `min_remaining_groups`."""
    group_count = row_count = 0
    while row_count < min_row_count and group_count < len(groups) - min_remaining_groups:
        row_count += len(groups[group_count])
        group_count += 1
    return group_count


def _remove_reversed_pairs(task: Task, rows: list[Row], held_out: list[Row]) -> list[Row]:
    """Remove `rows` whose answer is a held-out input: ("hot", "cold") leaks ("cold", "hot")."""
    if not task.reversible:
        return rows
    held_out_inputs = {normalize_text(row.input) for row in held_out}
    return [row for row in rows if normalize_text(row.answers[0]) not in held_out_inputs]
