"""Rescoring of a report's stored outputs with another metric or scoring rule."""

from dataclasses import replace

from hintmix.inference.prompt import load_prompt
from hintmix.results.evaluation import score_test_outputs
from hintmix.results.paths import CellPaths
from hintmix.results.schema import Report
from hintmix.results.stored_rows import RowRestorer, restore_output


def rescore_report(report: Report, metric: str | None, scoring: str | None) -> Report:
    """Return a copy of `report` with its stored outputs scored by `metric` and `scoring`.

    `None` keeps each cell's original value. No file is modified. The copy has no transfer
    results, and no published scores if `metric` is set.
    """
    restorer = RowRestorer(metric, scoring)
    done_cells, rescored_rows = [], {}
    for cell_directory, cell in report.done:
        prompt = load_prompt(CellPaths(cell_directory).prompt)
        row_results = report.read_rows(cell_directory, cell)
        scorer, test_rows = restorer.restore_scorer_and_rows(cell, prompt, row_results)
        outputs = [restore_output(row, prompt) for row in row_results]
        expert_indices = [row.expert for row in row_results]
        rescored_rows[cell_directory], summary_fields = score_test_outputs(
            scorer, test_rows, expert_indices, outputs
        )
        done_cells.append((cell_directory, cell.model_copy(update=summary_fields)))
    references = {} if metric else report.references
    return replace(
        report, done=done_cells, rescored_rows=rescored_rows, references=references, transfers=[]
    )
