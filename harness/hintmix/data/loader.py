"""Expand a target into task names, and load a task from a benchmark suite or a user table."""

import glob
import logging
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hintmix.core.task import Row, SplitSizes, Task
from hintmix.data.benchmarks.loader import load_benchmark
from hintmix.data.benchmarks.suites import SuiteFile, load_bundled_suites
from hintmix.data.labels import find_label_conflicts
from hintmix.data.rows import LoadedRows
from hintmix.data.tables.columns import ColumnSelection
from hintmix.data.tables.hf_datasets import HUB_PREFIX, is_saved_dataset, open_dataset
from hintmix.data.tables.in_memory import read_object
from hintmix.data.tables.readers import DATA_SUFFIXES, read_file
from hintmix.errors import UsageError, format_name_list, make_unknown_name_error
from hintmix.scoring.user_metrics import MetricArgument
from hintmix.utils.config import ensure_list
from hintmix.utils.resources import list_toml_resources

log = logging.getLogger(__name__)

_MAX_ITEMS_PER_WARNING = 10


def list_task_names() -> list[str]:
    """Return the `SUITE/TASK` name of every bundled task."""
    return [name for suite in load_bundled_suites().values() for name in suite.list_task_names()]


def expand_target(target: str) -> list[str]:
    """Expand `target` into the task names that `load_task` accepts.

    `target` is a task name, a bundled suite, a suite file, a data file or a glob pattern. A
    pattern is matched against the bundled task names first, and then against file paths.
    """
    if target in load_bundled_suites():
        return load_bundled_suites()[target].list_task_names()
    if target.endswith(".toml"):
        return [f"{target}/{task_name}" for task_name in SuiteFile(Path(target)).config.tasks]
    if any(wildcard in target for wildcard in "*?[") and not Path(target).exists():
        task_names = [name for name in list_task_names() if fnmatchcase(name, target)]
        # Path.glob does not accept absolute patterns.
        if matches := task_names or sorted(glob.glob(target)):  # noqa: PTH207
            return matches
        raise UsageError(f"No task or file matches {target!r}. See `hintmix list tasks`.")
    return [target]


def load_task(
    source: Any,
    *,
    instruction: str | None = None,
    input: str | Sequence[str] = (),
    output: str | None = None,
    metric: MetricArgument | None = None,
    test: Any = None,
    answer_separator: str | None = None,
) -> Task:
    """Load a benchmark task by name, or build a task from your own data.

    Rows of your data that have no input or no answer are skipped and listed in `Task.skipped`.
    Duplicate inputs with conflicting answers are kept. Both cases log a warning.

    Args:
        source: One of:

            - a bundled task such as `"ii/antonyms"`, or a task of a suite file such as
              `"mine.toml/pets"`. Benchmark files are downloaded on first use;
            - the path of a `.csv`, `.tsv`, `.txt`, `.json`, `.jsonl`, `.ndjson`, `.parquet` or
              `.xlsx` file, or of a directory written by `save_to_disk`;
            - `"hf:OWNER/NAME[:CONFIG]"`, a dataset on the Hugging Face Hub;
            - a DataFrame, a Dataset or a list of dicts;
            - a DatasetDict or a dict of such tables. `train` provides the rows for search, and
              the first of `test`, `validation` and `dev` that has labels is held out;
            - a `Task`, to override its `instruction`, `metric` or `test`.
        instruction: The initial instruction. Default: the benchmark's; none for your own data.
        input: The input column or columns of your data. Multiple columns are rendered as
            `name: value` lines. Default: detected by name (`input`, `text`, `question`, ...).
        output: The answer column of your data. A list value holds multiple accepted answers.
            Default: detected by name (`output`, `answer`, `label`, ...).
        metric: A name from `hintmix list metrics`, `"module:name"`, a function or a `Metric`.
            Default: the benchmark's, or else inferred from the training and validation answers.
        test: A file path or an in-memory table of held-out test rows, for your own data only.
            Rows of `source` whose input also occurs in `test` are excluded from search.
            Default: the source's test split, or else test rows are sampled from `source`.
        answer_separator: The delimiter between multiple accepted answers in one `output` value.

    Returns:
        The task. Its rows are not yet split: the split depends on the seed of each run.

    Raises:
        UsageError: `source` or `test` is unknown, unreadable or has no usable row; a column is
            missing or ambiguous; or `test` is passed with a benchmark task.
    """
    columns = ColumnSelection(
        inputs=tuple(ensure_list(input)),
        output=output or "",
        answer_separator=answer_separator or "",
    )
    if isinstance(source, Task):
        task = source
    elif isinstance(source, str | Path):
        task = _load_named_task(str(source), columns)
    else:
        task = _build_user_task("data", *read_object(source, columns))
    if test is not None:
        task = _attach_test_rows(task, test, columns)
    if instruction is not None:
        task = replace(task, instruction=instruction.strip())
    if metric is not None:
        task = replace(task, metric=metric)
    return task


def _load_named_task(name: str, columns: ColumnSelection) -> Task:
    """Load the task that `name` identifies: a Hub dataset, a path or `SUITE/TASK`."""
    path = Path(name)
    suite_name, _, task_name = name.rpartition("/")
    if name.startswith(HUB_PREFIX) or is_saved_dataset(path):
        dataset_name = name if name.startswith(HUB_PREFIX) else path.resolve().name
        return _build_user_task(dataset_name, *read_object(open_dataset(name), columns))
    if path.is_file():
        return _build_user_task(path.name, read_file(path, columns), LoadedRows())
    if suite_name in load_bundled_suites():
        return load_benchmark(load_bundled_suites()[suite_name], task_name.removesuffix(".json"))
    if suite_name.endswith(".toml"):
        return load_benchmark(SuiteFile(Path(suite_name)), task_name)
    if path.suffix.lower() in DATA_SUFFIXES:
        raise UsageError(f"Data file {name} does not exist. Check the path.")
    if name in load_bundled_suites():
        raise UsageError(
            f"{name} is a suite, not a task. "
            f"Pass one of its tasks, such as {expand_target(name)[0]}."
        )
    if path.is_dir():
        raise UsageError(f"{name} is a directory but not a saved dataset. Pass a file in it.")
    experiments = list_toml_resources("benchmarks", "experiments")
    raise make_unknown_name_error(
        "task", name, [*list_task_names(), *load_bundled_suites(), *experiments]
    )


def _attach_test_rows(task: Task, test_source: Any, columns: ColumnSelection) -> Task:
    """Return a copy of `task` whose test split is read from `test_source`."""
    if not task.columns:
        raise UsageError(
            f"{task.name} is a benchmark task and defines its test rows. "
            "Remove --test-file (`test` in load_task), which applies only to your own data."
        )
    if isinstance(test_source, str | Path):
        test_data = read_file(Path(test_source), columns, id_prefix="test:")
    else:
        test_data, _ = read_object({"test": test_source}, columns)
    if not test_data.rows:
        raise UsageError(f"The test table of {task.name} has no row with an input and an answer.")
    # With multiple input columns, the column names are part of the prompt.
    if len(task.columns) > 1 and test_data.columns != task.columns:
        raise UsageError(
            f"The test table has the input columns {', '.join(test_data.columns)}. "
            f"Rename them to {', '.join(task.columns)}, as in {task.name}."
        )
    _log_data_warnings(f"{task.name}'s test table", test_data)
    task = replace(
        task, test_rows=tuple(test_data.rows), skipped=(*task.skipped, *test_data.skipped)
    )
    if overlap_count := len(task.rows) - sum(map(len, task.duplicate_groups)):
        log.warning(
            "%s: %d rows are also in the test table and are excluded from search.",
            task.name,
            overlap_count,
        )
    return replace(task, sizes=_compute_default_sizes(len(task.rows), len(test_data.rows)))


def _build_user_task(name: str, data: LoadedRows, test_data: LoadedRows) -> Task:
    _log_data_warnings(name, data)
    _log_data_warnings(name, test_data)
    if not data.rows:
        raise UsageError(f"{name} has no row with an input and an answer.")
    return Task(
        name=name,
        rows=tuple(data.rows),
        test_rows=tuple(test_data.rows),
        sizes=_compute_default_sizes(len(data.rows), len(test_data.rows)),
        max_demo_count=10,
        skipped=(*data.skipped, *test_data.skipped),
        columns=data.columns,
    )


def _compute_default_sizes(row_count: int, test_row_count: int) -> SplitSizes:
    """Split 60/20/20, or 80/20 with a test table, capped where more rows add little information."""
    holdout_count = max(1, row_count // 5)
    train_count = row_count * 4 // 5 if test_row_count else row_count * 3 // 5
    return SplitSizes(
        train=min(1000, max(1, train_count)),
        validation=min(400, holdout_count),
        test=min(1000, test_row_count or holdout_count),
    )


def _log_data_warnings(source_name: str, data: LoadedRows) -> None:
    if data.skipped:
        log.warning(
            "%s: skipped %d incomplete rows: %s",
            source_name,
            len(data.skipped),
            format_name_list(data.skipped, _MAX_ITEMS_PER_WARNING),
        )
    if conflicts := find_label_conflicts(data.rows):
        log.warning(
            "%s: %d duplicate inputs have conflicting answers and are kept unchanged: %s",
            source_name,
            len(conflicts),
            format_name_list(list(map(_format_conflict, conflicts)), _MAX_ITEMS_PER_WARNING),
        )


def _format_conflict(rows: Sequence[Row]) -> str:
    row_ids = format_name_list([row.id for row in rows], _MAX_ITEMS_PER_WARNING)
    return f"rows {row_ids} ({rows[0].input[:40]!r})"
