"""Partitions cells into shards of about equal cost.

A shard holds one model and, where possible, complete tasks, because a task's seeds and methods
share prefixes and repeat requests. A task is split by seed only if it would delay the entire run.
"""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from hintmix.experiments.cell import ExperimentCell
from hintmix.experiments.cost_estimate import count_computed_tokens, estimate_stages_by_instance
from hintmix.experiments.task_instance import TaskInstance

# Tasks are split until the most expensive shard costs at most this multiple of the lower bound.
_MAX_IMBALANCE = 1.05


def shard_cells(cells: Sequence[ExperimentCell], shard_count: int) -> list[list[ExperimentCell]]:
    """Partition `cells` into at most `shard_count` shards, but at least one per model.

    The result is deterministic, so independent processes compute the same shards.
    """
    cells_by_instance: dict[TaskInstance, list[ExperimentCell]] = defaultdict(list)
    for cell in cells:
        cells_by_instance[cell.instance].append(cell)
    costs = {
        instance: count_computed_tokens(stages)
        for instance, stages in estimate_stages_by_instance(cells).items()
    }
    tasks_by_model: dict[int, dict[int, list[TaskInstance]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for instance in cells_by_instance:
        tasks_by_model[id(instance.model)][id(instance.task)].append(instance)
    models = [list(tasks.values()) for tasks in tasks_by_model.values()]
    return [
        [cell for instance in shard for cell in cells_by_instance[instance]]
        for shard in balance_shards(models, costs, shard_count)
    ]


def balance_shards[Item: Hashable](
    models: Sequence[Sequence[list[Item]]], costs: Mapping[Item, float], shard_count: int
) -> list[list[Item]]:
    """Divide `shard_count` among the models by cost, and pack each model's items into its shards.

    Args:
        models: The items, indexed by model, task and seed.
        costs: The cost of each item.
        shard_count: The maximum number of shards, unless there are more models than that.
    """
    model_costs = [sum(costs[item] for task in tasks for item in task) for tasks in models]
    item_counts = [sum(map(len, tasks)) for tasks in models]
    shard_counts = [1] * len(models)
    for _ in range(min(shard_count, sum(item_counts)) - len(models)):
        splittable_indices = (
            index for index in range(len(models)) if shard_counts[index] < item_counts[index]
        )
        slowest_index = max(
            splittable_indices, key=lambda index: model_costs[index] / shard_counts[index]
        )
        shard_counts[slowest_index] += 1
    return [
        shard
        for tasks, model_shard_count in zip(models, shard_counts, strict=True)
        for shard in _pack_tasks(tasks, costs, model_shard_count)
    ]


def _pack_tasks[Item: Hashable](
    tasks: Sequence[list[Item]], costs: Mapping[Item, float], shard_count: int
) -> list[list[Item]]:
    """Pack tasks by the longest-processing-time rule, and halve them until the shards balance."""

    def sum_costs(items: list[Item]) -> float:
        return sum(costs[item] for item in items)

    mean_shard_cost = sum(map(sum_costs, tasks)) / shard_count
    max_item_cost = max(costs[item] for task in tasks for item in task)
    max_shard_cost = _MAX_IMBALANCE * max(mean_shard_cost, max_item_cost)

    chunks, stack = [], list(reversed(tasks))
    while stack:
        chunk = stack.pop()
        if sum_costs(chunk) > max_shard_cost:
            stack += reversed(_split_in_half(chunk))
        else:
            chunks.append(chunk)

    best_shards: list[list[Item]] = []
    while True:
        # Assign the chunks in descending order of cost, each to the least loaded shard.
        chunks.sort(key=sum_costs, reverse=True)
        shards: list[list[Item]] = [[] for _ in range(shard_count)]
        load_heap = [(0.0, shard_index) for shard_index in range(shard_count)]
        for chunk in chunks:
            load, shard_index = load_heap[0]
            shards[shard_index] += chunk
            heapq.heapreplace(load_heap, (load + sum_costs(chunk), shard_index))
        max_load, _ = max(load_heap)
        if not best_shards or max_load < max(map(sum_costs, best_shards)):
            best_shards = [shard for shard in shards if shard]
        splittable_chunk = next((chunk for chunk in chunks if len(chunk) > 1), None)
        if max_load <= max_shard_cost or splittable_chunk is None:
            return best_shards
        chunks.remove(splittable_chunk)
        chunks += _split_in_half(splittable_chunk)


def _split_in_half[Item](items: list[Item]) -> list[list[Item]]:
    middle = len(items) // 2
    return [items[:middle], items[middle:]]
