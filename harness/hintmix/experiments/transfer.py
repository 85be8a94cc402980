"""Tests the prompts that were optimized for one model on other models."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial

from hintmix.errors import format_error
from hintmix.experiments.runner import WorkItem, execute_work
from hintmix.inference.journal import Journal
from hintmix.inference.model import Model
from hintmix.inference.prompt_execution import run_prompt
from hintmix.results.evaluation import score_test_outputs
from hintmix.results.run_directory import RunDirectory
from hintmix.results.schema import CellId, ResultSummary, TransferResult
from hintmix.results.stored_rows import RowRestorer


def run_transfers(
    cells_by_model: Mapping[Model, Sequence[ResultSummary]],
    run_directory: RunDirectory,
    allowed_metric: str | None,
    *,
    progress: bool,
) -> list[tuple[CellId, str]]:
    """Test each model with its cells' prompts, store the scores, and return the failures.

    Each cell keeps its own metric, so that the scores are comparable. A user's metric is imported
    only if it is `allowed_metric`.
    """
    user_restorer, builtin_restorer = RowRestorer(allowed_metric), RowRestorer()

    async def test_prompt(model: Model, cell: ResultSummary, _: Journal) -> TransferResult:
        result = run_directory.load_result(cell)
        restorer = user_restorer if cell.metric == allowed_metric else builtin_restorer
        scorer, rows = restorer.restore_scorer_and_rows(cell, result.prompt, result.rows)
        inputs = [row.input for row in rows]
        expert_indices, outputs = await run_prompt(model, "testing", result.prompt, inputs)
        scores = score_test_outputs(scorer, rows, expert_indices, outputs)[1]
        return TransferResult(
            cell=cell.folder,
            model=model.name,
            setup=model.setup,
            score=scores["score"],
            statuses=scores["statuses"],
        )

    items = [
        WorkItem(
            cell=cell,
            model=model,
            run=partial(test_prompt, model, cell),
            metric_name=cell.metric,
            expected_request_count=cell.n,
            group_key=cell.folder,
        )
        for model, cells in cells_by_model.items()
        for cell in cells
    ]
    failures = []
    with closing(execute_work(items, run_directory, progress=progress)) as outcomes:
        for item, outcome in outcomes:
            if isinstance(outcome, Exception):
                failures.append((item.cell, f"on {item.model.name}: {format_error(outcome)}"))
            else:
                run_directory.save_transfer(outcome)
    return failures
