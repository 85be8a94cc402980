"""Paired, row-by-row comparison of methods or models that were tested on the same rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from hintmix.core.task import normalize_text
from hintmix.errors import UsageError, format_name_list
from hintmix.reports.grouping import CellsByTask
from hintmix.reports.statistics import Estimate, average_estimates, estimate_mean
from hintmix.results.schema import Report, ResultSummary, RowResult

# Mixture-of-Prompts counts a difference of up to one point as a tie. 1e-9 absorbs rounding error.
_MAX_TIE_DIFFERENCE = 1 + 1e-9

_TestKey = tuple[str, int, str, str]


class PairedDifference(NamedTuple):
    """The score of one column minus that of another."""

    by_task: dict[str, Estimate]

    @property
    def average(self) -> Estimate:
        return average_estimates(list(self.by_task.values()))

    def count_wins_ties_losses(self) -> tuple[int, int, int]:
        """Count the tasks on which the first column is better, tied and worse."""
        means = [estimate.mean for estimate in self.by_task.values()]
        win_count = sum(mean > _MAX_TIE_DIFFERENCE for mean in means)
        loss_count = sum(mean < -_MAX_TIE_DIFFERENCE for mean in means)
        return win_count, len(means) - win_count - loss_count, loss_count


class RowScoreCache:
    """Reads each cell's rows.jsonl once, and retains only the scores and normalized inputs."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._cell_directories = {cell.folder: directory for directory, cell in report.done}
        self._normalized_inputs: dict[_TestKey, list[str]] = {}
        self._scores: dict[str, list[float]] = {}
        self._differences: dict[tuple[tuple[str, str], ...], Estimate] = {}

    def read_rows(self, cell: ResultSummary) -> list[RowResult]:
        """Read the complete rows of `cell`, and cache their scores."""
        rows = self._report.read_rows(self._cell_directories[cell.folder], cell)
        self._scores[cell.folder] = [row.score for row in rows]
        test_key = _get_test_key(cell)
        if test_key not in self._normalized_inputs:
            self._normalized_inputs[test_key] = [normalize_text(row.input) for row in rows]
        return rows

    def get_row_scores(self, cell: ResultSummary) -> list[tuple[str, float]]:
        """Return the normalized input and the score of each test row of `cell`."""
        return self._pair_with_inputs(cell, self._get_scores(cell))

    def compute_row_differences(
        self, cell: ResultSummary, baseline: ResultSummary
    ) -> list[tuple[str, float]]:
        """Return each test row's normalized input, and its score in `cell` minus `baseline`."""
        if _get_test_key(cell) != _get_test_key(baseline):
            raise UsageError(f"Cannot compare ({cell}) with ({baseline}): their test rows differ.")
        score_pairs = zip(self._get_scores(cell), self._get_scores(baseline), strict=True)
        differences = [score - baseline_score for score, baseline_score in score_pairs]
        return self._pair_with_inputs(cell, differences)

    def estimate_difference(
        self, cells: Sequence[ResultSummary], baselines: Sequence[ResultSummary]
    ) -> Estimate:
        """Estimate the mean score of `cells` minus `baselines`, which list the same seeds.

        The result is cached, because several tables contain the same comparison.
        """
        pairs = list(zip(cells, baselines, strict=True))
        cache_key = tuple((cell.folder, baseline.folder) for cell, baseline in pairs)
        if cache_key not in self._differences:
            samples = {
                cell.seed: self.compute_row_differences(cell, baseline) for cell, baseline in pairs
            }
            self._differences[cache_key] = estimate_mean(samples)
        return self._differences[cache_key]

    def _get_scores(self, cell: ResultSummary) -> list[float]:
        if cell.folder not in self._scores:
            self.read_rows(cell)
        return self._scores[cell.folder]

    def _pair_with_inputs(
        self, cell: ResultSummary, values: Sequence[float]
    ) -> list[tuple[str, float]]:
        return list(zip(self._normalized_inputs[_get_test_key(cell)], values, strict=True))


def _get_test_key(cell: ResultSummary) -> _TestKey:
    """Return what two cells must share for their row scores to be comparable."""
    return cell.provenance["test_hash"], cell.n, cell.metric, cell.scoring


class PairedComparison:
    """Compares columns (methods or models) on the tasks and seeds that all of them finished.

    Attributes:
        columns: The column names, in order of first appearance.
        paired_cells: `[task][column]` lists the cells of the seeds that every column finished.
            Tasks without such a seed, or whose test rows differ between columns, are omitted.
    """

    def __init__(self, cells_by_task: CellsByTask, score_cache: RowScoreCache) -> None:
        self.columns = list(
            dict.fromkeys(column for by_column in cells_by_task.values() for column in by_column)
        )
        self.paired_cells: dict[str, dict[str, list[ResultSummary]]] = {}
        self._cells_by_task = cells_by_task
        self._score_cache = score_cache
        self._mismatched_tasks: list[str] = []
        for task, cells_by_column in cells_by_task.items():
            seed_maps = [
                {cell.seed: cell for cell in cells_by_column.get(column, ())}
                for column in self.columns
            ]
            common_seeds = sorted(set.intersection(*map(set, seed_maps)))
            test_keys_by_seed = (
                {_get_test_key(cell_by_seed[seed]) for cell_by_seed in seed_maps}
                for seed in common_seeds
            )
            if any(len(test_keys) > 1 for test_keys in test_keys_by_seed):
                self._mismatched_tasks.append(task)
            elif common_seeds:
                self.paired_cells[task] = {
                    column: [cell_by_seed[seed] for seed in common_seeds]
                    for column, cell_by_seed in zip(self.columns, seed_maps, strict=True)
                }

    def compute_mean_score(self, column: str, tasks: Iterable[str] | None = None) -> float:
        """Average the score of `column` over seeds, then over `tasks` (default: all paired)."""
        return fmean(
            fmean(cell.score for cell in self.paired_cells[task][column])
            for task in tasks or self.paired_cells
        )

    def rank_columns(self) -> list[str]:
        """Return the columns by descending mean score, or an empty list if no task is paired."""
        if not self.paired_cells:
            return []
        return sorted(self.columns, key=lambda column: -self.compute_mean_score(column))

    def estimate_score(self, column: str) -> Estimate:
        """Estimate the score of `column`, averaged over the paired tasks."""
        task_samples = (
            {cell.seed: self._score_cache.get_row_scores(cell) for cell in cells_by_column[column]}
            for cells_by_column in self.paired_cells.values()
        )
        return average_estimates([estimate_mean(samples) for samples in task_samples])

    def estimate_difference(self, column: str, baseline: str) -> PairedDifference:
        """Estimate the score of `column` minus that of `baseline` on each paired task."""
        return PairedDifference(
            {
                task: self._score_cache.estimate_difference(by_column[column], by_column[baseline])
                for task, by_column in self.paired_cells.items()
            }
        )

    def format_exclusion_notes(self) -> Iterator[str]:
        """Yield notes that name the tasks and seeds excluded from the comparison, and why."""
        excluded_tasks = [task for task in self._cells_by_task if task not in self.paired_cells]
        mismatched_tasks = self._find_mismatched_tasks(excluded_tasks)
        if mismatched_tasks:
            names = format_name_list(mismatched_tasks)
            yield f"Not compared, because the test rows differ: {names}."

        incomplete_tasks = []
        for task in excluded_tasks:
            if task in mismatched_tasks or self._list_cells(task)[0].task in mismatched_tasks:
                continue
            missing_columns = [
                column for column in self.columns if column not in self._cells_by_task[task]
            ]
            incomplete_tasks.append(f"{task} (no {', '.join(missing_columns) or 'common seed'})")
        if incomplete_tasks:
            yield f"Excluded from averages and comparisons: {format_name_list(incomplete_tasks)}."

        tasks_with_unpaired_seeds = [
            task
            for task, cells_by_column in self.paired_cells.items()
            if sum(map(len, cells_by_column.values())) < len(self._list_cells(task))
        ]
        if tasks_with_unpaired_seeds:
            names = format_name_list(tasks_with_unpaired_seeds)
            yield f"Only the seeds common to all columns are used for: {names}."

    def _find_mismatched_tasks(self, excluded_tasks: Iterable[str]) -> list[str]:
        """List the tasks that were excluded because their cells have different test rows.

        Such cells may be grouped under different keys, as in `task (test=30)`, so they are also
        matched by the task name without its suffix.
        """
        test_hashes: dict[tuple[str, int], set[str]] = defaultdict(set)
        for task in excluded_tasks:
            for cell in self._list_cells(task):
                test_hashes[cell.task, cell.seed].add(cell.provenance["test_hash"])
        task_names = [task for (task, _), hashes in test_hashes.items() if len(hashes) > 1]
        return list(dict.fromkeys([*self._mismatched_tasks, *task_names]))

    def _list_cells(self, task: str) -> list[ResultSummary]:
        return [cell for cells in self._cells_by_task[task].values() for cell in cells]
