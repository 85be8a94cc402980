"""Tests of `split_task`."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.fakes import make_rows, make_word_task
from hintmix import UsageError, load_task
from hintmix.core.task import SplitSizes, Task
from hintmix.data.splits import split_task

SPLIT_SIZE = st.none() | st.integers(1, 80) | st.floats(0.05, 0.95)


@given(
    word_ids=st.lists(st.integers(0, 30), min_size=3, max_size=90).filter(
        lambda word_ids: len(set(word_ids)) > 2
    ),
    sizes=st.builds(SplitSizes, train=SPLIT_SIZE, validation=SPLIT_SIZE, test=SPLIT_SIZE),
    seed=st.integers(0, 5),
)
def test_split_task_returns_nonempty_disjoint_splits_with_duplicate_inputs(word_ids, sizes, seed):
    rows = make_rows(
        (f"word {word_id}" if index % 2 else f"WORD  {word_id}", "x")
        for index, word_id in enumerate(word_ids)
    )
    rows_by_split = vars(split_task(Task("t", rows), seed, sizes))
    id_sets = [{row.input.split()[1] for row in rows} for rows in rows_by_split.values()]
    assert all(id_sets)
    assert len(set().union(*id_sets)) == sum(map(len, id_sets))
    for split_name, split_rows in rows_by_split.items():
        assert len(set(split_rows)) == len(split_rows)
        if isinstance(max_row_count := getattr(sizes, split_name), int):
            assert len(split_rows) <= max_row_count


def test_split_task_is_deterministic_and_depends_on_seed():
    task = make_word_task()
    assert split_task(task, 0) == split_task(task, 0)
    for split_name in ("train", "validation", "test"):
        assert getattr(split_task(task, 0), split_name) != getattr(split_task(task, 1), split_name)


def test_split_task_selects_test_rows_independently_of_labels_and_other_sizes():
    task = make_word_task()
    relabeled_task = replace(task, rows=tuple(replace(row, answers=("?",)) for row in task.rows))
    expected_ids = [row.id for row in split_task(task, 3).test]
    split = split_task(relabeled_task, 3, SplitSizes(train=5, validation=5))
    assert [row.id for row in split.test] == expected_ids


def test_split_task_uses_published_test_rows_and_excludes_their_inputs_from_search():
    test_rows = make_rows([(f"word{index}", "x") for index in range(50, 200)], "test:")
    task = make_word_task(test_rows=test_rows, sizes=SplitSizes())
    assert len(split_task(task, 0).test) == 100
    split = split_task(task, 0, SplitSizes(test="all"))
    assert split.test == test_rows
    search_inputs = {row.input for row in split.train + split.validation}
    assert search_inputs == {f"word{index}" for index in range(50)}


def test_split_task_raises_when_too_few_distinct_inputs():
    with pytest.raises(UsageError, match=r"too few distinct inputs.*got 2, need at least 3"):
        split_task(make_word_task(2), 0)


@given(seed=st.integers(0, 1000), is_shuffled=st.booleans(), scale=st.sampled_from([1, 40]))
def test_split_task_stratifies_user_table_and_trains_on_every_class(seed, is_shuffled, scale):
    labels = ["common"] * 160 * scale + ["less"] * 35 * scale + ["rare"] * 5
    if is_shuffled:
        random.Random(seed).shuffle(labels)
    task = load_task([{"input": str(index), "label": label} for index, label in enumerate(labels)])
    splits = vars(split_task(task, seed)).values()
    train, validation, test = (Counter(row.answers[0] for row in rows) for rows in splits)
    assert len({row.id for rows in splits for row in rows}) == (200 if scale == 1 else 2400)
    assert train["rare"] or test["rare"] == 5
    expected_validation_count = train["less"] * validation.total() / train.total()
    assert validation["less"] == pytest.approx(expected_validation_count, abs=2)
    if not is_shuffled:
        expected_test_count = labels.count("less") * test.total() / len(labels)
        assert test["less"] == pytest.approx(expected_test_count, abs=2)


@pytest.mark.parametrize("seed", range(12))
def test_split_task_keeps_inputs_diverse_when_one_input_is_frequent(seed):
    records = [
        {"input": "thanks" if index % 4 == 0 else str(index), "label": index % 3}
        for index in range(400)
    ]
    for rows in vars(split_task(load_task(records), seed)).values():
        assert len({row.input for row in rows}) > 40
