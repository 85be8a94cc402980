"""Partitioning of cells into shards, and `run --shard`."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hintmix.data.loader import expand_target
from hintmix.experiments.config import resolve_experiment
from hintmix.experiments.cost_estimate import count_computed_tokens, estimate_stages_by_instance
from hintmix.experiments.plan import make_plan
from hintmix.launchers.sharding import balance_shards, shard_cells


def build_shards(nested_costs, shard_count):
    """Balance `(model, task, seed)` items, whose costs `nested_costs` lists in that index order."""
    costs = {
        (model, task, seed): cost
        for model, model_costs in enumerate(nested_costs)
        for task, task_costs in enumerate(model_costs)
        for seed, cost in enumerate(task_costs)
    }
    items = [
        [
            [(model, task, seed) for seed in range(len(task_costs))]
            for task, task_costs in enumerate(model_costs)
        ]
        for model, model_costs in enumerate(nested_costs)
    ]
    return balance_shards(items, costs, shard_count), costs


def get_tasks(shard):
    return {task for _, task, _ in shard}


def test_balance_shards_equalizes_cost_without_splitting_tasks():
    shards, _ = build_shards([[[1, 1], [3, 3], [1, 1], [1, 1]]], 2)
    assert sorted(sorted(get_tasks(shard)) for shard in shards) == [[0, 2, 3], [1]]


def test_balance_shards_splits_only_dominant_task():
    shards, costs = build_shards([[[4, 4], [1, 1], [1, 1]]], 3)
    assert [sum(map(costs.get, shard)) for shard in shards] == [4, 4, 4]
    assert Counter(task for shard in shards for task in get_tasks(shard)) == {0: 2, 1: 1, 2: 1}


def test_balance_shards_gives_costlier_model_more_shards():
    shards, _ = build_shards([[[1]] * 6, [[3]] * 6], 4)
    assert [shard[0][0] for shard in shards] == [0, 1, 1, 1]


def short_lists(elements):
    return st.lists(elements, min_size=1, max_size=4)


@given(short_lists(short_lists(short_lists(st.integers(1, 100)))), st.integers(1, 40))
def test_balance_shards_partitions_items_into_single_model_shards(nested_costs, shard_count):
    shards, costs = build_shards(nested_costs, shard_count)
    assert sorted(item for shard in shards for item in shard) == sorted(costs)
    assert all(len({model for model, _, _ in shard}) == 1 for shard in shards)
    assert len(shards) <= max(shard_count, len(nested_costs))


def test_shard_cells_is_within_15_percent_of_lower_bound_on_benchmark_grid(
    mirror, small_model, real_encoder
):
    tasks = [name for suite in ("ii", "bbii", "superni", "cot") for name in expand_target(suite)]
    tasks.remove("bbii/hyperbaton")
    methods = ["ape", "ape-demos", "ape-centroids", "mop", "autohint", "autohint-few-shot"]
    options = {"models": small_model, "methods": methods, "seeds": 4}
    plan = make_plan(resolve_experiment(tasks, options))
    costs = {
        instance: count_computed_tokens(stages)
        for instance, stages in estimate_stages_by_instance(plan.cells).items()
    }
    for shard_count in (16, 64):
        shards = shard_cells(plan.cells, shard_count)
        max_cost = max(sum(map(costs.get, {cell.instance for cell in shard})) for shard in shards)
        assert max_cost <= 1.15 * max(sum(costs.values()) / shard_count, *costs.values())


@pytest.mark.parametrize("first_index", [0, 1])
def test_run_with_shard_option_covers_each_cell_once(cli, server, words_file, first_index):
    command = ["run", words_file, "starter", *server.arguments]
    command += ["--method", "few-shot", "--seeds", 2]
    done_counts = []
    for shard_index in range(first_index, first_index + 3):
        assert cli(*command, "--shard", f"{shard_index}/3", "--out", "out").exit_code == 0
        status = json.loads(cli("status", "out", "--json").stdout)
        assert status["done"] + status["missing"] == 6
        done_counts.append(status["done"])
    assert 0 < done_counts[0] < done_counts[1] < done_counts[2] == 6
    assert len(server.prompts) == len(set(server.prompts))
    assert cli(*command, "--shard", "4/3").exit_code == 2
    assert cli(*command, "--shard", "1").exit_code == 2
