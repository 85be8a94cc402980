"""Tables of each method's test scores by source model and target model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from hintmix.errors import format_name_list
from hintmix.reports.grouping import group_cells_by_method, iterate_cells
from hintmix.reports.table import ReportTable, format_count
from hintmix.results.schema import Report


class _TransferKey(NamedTuple):
    task: str
    seed: int
    source_model: str
    target_model: str


def build_transfer_tables(report: Report) -> Iterator[ReportTable]:
    """Build, for each method, the matrix of test scores by source model and target model."""
    cell_by_id = {cell.folder: cell for _, cell in report.done}
    # `[cell ID][target model]`. A cell's score on its source model is the diagonal entry.
    target_scores: dict[str, dict[str, float]] = defaultdict(dict)
    for transfer in report.transfers:
        if cell := cell_by_id.get(transfer.cell):
            target_scores[transfer.cell] |= {transfer.model: transfer.score, cell.model: cell.score}
    source_cells = [cell_by_id[cell_id] for cell_id in target_scores]
    for method, cells_by_task in group_cells_by_method(source_cells).items():
        scores = {
            _TransferKey(task, cell.seed, source_model, target_model): score
            for task, cells_by_model in cells_by_task.items()
            for source_model, cells in cells_by_model.items()
            for cell in cells
            for target_model, score in target_scores[cell.folder].items()
        }
        table = _build_transfer_table(method, scores)
        cell_ids = {cell.folder for cell in iterate_cells(cells_by_task)}
        overflow_count = sum(
            transfer.statuses["overlong"]
            for transfer in report.transfers
            if transfer.cell in cell_ids
        )
        if overflow_count:
            table.notes.append(
                f"{format_count(overflow_count, 'row')} exceeded a target model's context length, "
                "and scored 0."
            )
        yield table


def _build_transfer_table(method: str, scores: Mapping[_TransferKey, float]) -> ReportTable:
    """Average `scores` over the (task, seed) instances that have every (source, target) pair."""
    instances = list(dict.fromkeys((key.task, key.seed) for key in scores))
    sources = list(dict.fromkeys(key.source_model for key in scores))
    targets = list(dict.fromkeys([*sources, *(key.target_model for key in scores)]))
    model_pairs = {(key.source_model, key.target_model) for key in scores}
    complete_instances = [
        instance
        for instance in instances
        if all(_TransferKey(*instance, *pair) in scores for pair in model_pairs)
    ]

    def compute_mean_score(source: str, target: str) -> float:
        scores_by_task = defaultdict(list)
        for task, seed in complete_instances:
            scores_by_task[task].append(scores[_TransferKey(task, seed, source, target)])
        return fmean(map(fmean, scores_by_task.values()))

    table = ReportTable(
        f"Transfer of {method}'s prompts", ["source model"], [f"on {target}" for target in targets]
    )
    if complete_instances:
        for source in sources:
            means = {
                target: compute_mean_score(source, target)
                for target in targets
                if (source, target) in model_pairs
            }
            texts = [f"{means[target]:.1f}" if target in means else "-" for target in targets]
            table.add_row(source, *texts)
            table.records += [
                {"method": method, "found_for": source, "model": target, "score": mean}
                for target, mean in means.items()
            ]
    task_count = len({task for task, _ in complete_instances})
    table.notes.append(
        f"Mean test score over {format_count(task_count, 'task')}, with each prompt unchanged."
    )
    incomplete_instances = [
        f"{task} seed {seed}" for task, seed in instances if (task, seed) not in complete_instances
    ]
    if incomplete_instances:
        table.notes.append(f"Excluded as incomplete: {format_name_list(incomplete_instances)}.")
    return table
