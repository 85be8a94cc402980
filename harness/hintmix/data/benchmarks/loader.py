"""Build a `Task` from its `TaskConfig` in a suite."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from hintmix.core.task import Row, Task
from hintmix.data.benchmarks.downloads import fetch_file
from hintmix.data.benchmarks.formats import READERS_BY_FORMAT
from hintmix.data.benchmarks.suites import FileRole, SuiteFile, TaskConfig
from hintmix.data.rows import LoadedRows, normalize_answers
from hintmix.data.tables.columns import ColumnSelection
from hintmix.data.tables.readers import read_file
from hintmix.errors import UsageError, format_error

_CALCULATOR_ANNOTATION = re.compile(r"<<[^<>]*>>")
_DECIMAL_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def load_benchmark(suite_file: SuiteFile, task_name: str) -> Task:
    """Load the task `task_name` of `suite_file`, downloading its files if needed."""
    config = suite_file.get_task_config(task_name)

    def resolve_path(role: FileRole) -> Path:
        path = config.paths_by_role[role].replace("{file}", config.file_stem)
        if config.repo:
            return fetch_file(config.repo, config.commit, path, config.sha256.get(role))
        return suite_file.path.parent / path

    data = _read_rows(config, resolve_path("rows"), id_prefix="train:" if config.test_path else "")
    test_data = LoadedRows()
    if config.test_path:
        test_data = _read_rows(config, resolve_path("test"), id_prefix="test:")
    file_instruction = data.instruction
    if config.instructions_path:
        file_instruction = _read_first_instruction(resolve_path("instructions"))
    instruction = config.instruction.replace("{instruction}", file_instruction) or file_instruction
    labels = config.labels or data.labels
    has_choices = bool(labels) or any(row.options for row in data.rows)
    return Task(
        name=f"{suite_file.name}/{task_name}",
        rows=tuple(data.rows),
        test_rows=tuple(test_data.rows),
        instruction=instruction,
        metric=config.metric or ("choice" if has_choices else None),
        labels=labels,
        sizes=config.sizes,
        max_demo_count=config.max_demo_count,
        max_tokens=config.max_tokens,
        multiline=config.multiline,
        reversible=config.reversible,
        has_published_rule=config.has_published_rule,
        skipped=(*data.skipped, *test_data.skipped),
    )


@contextmanager
def _wrap_parse_errors(path: Path, format_name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"Cannot read {path} as {format_name}: {format_error(error)}") from None


def _read_first_instruction(path: Path) -> str:
    with _wrap_parse_errors(path, "a list of instructions"):
        instruction = json.loads(path.read_bytes())["annotations"][0]
        if not isinstance(instruction, str):
            raise UsageError(f"annotations[0] must be a string, got {instruction!r:.80}.")
    return instruction


def _read_rows(config: TaskConfig, path: Path, id_prefix: str) -> LoadedRows:
    if config.format == "table":
        inputs = (config.input_column,) if config.input_column else ()
        data = read_file(path, ColumnSelection(inputs, config.output_column), id_prefix)
    else:
        with _wrap_parse_errors(path, config.format):
            data = READERS_BY_FORMAT[config.format](path, id_prefix)
    data.skipped += [f"{row.id} (no answer)" for row in data.rows if not row.answers]
    data.rows = [_transform_row(config, row) for row in data.rows if row.answers]
    return data


def _transform_row(config: TaskConfig, row: Row) -> Row:
    """Apply the `group_key_pattern`, `answer_delimiter` and `max_decimals` of `config` to `row`."""
    if config.group_key_pattern and (match := config.group_key_pattern.search(row.input)):
        row = replace(row, group_key=match[1])
    if config.answer_delimiter:
        steps, _, answer = row.answers[0].rpartition(config.answer_delimiter)
        steps, answer = _CALCULATOR_ANNOTATION.sub("", steps).strip(), answer.strip()
        rationale = f"{steps}\nThe answer is {answer}.".lstrip()
        row = replace(row, answers=(answer,), rationale=rationale)
    if config.max_decimals and _DECIMAL_NUMBER.fullmatch(answer := row.answers[0]):
        integer_part, _, fractional_part = answer.partition(".")
        fractional_part = fractional_part.rstrip("0")
        padded_answers = (
            f"{integer_part}.{fractional_part.ljust(decimals, '0')}".rstrip(".")
            for decimals in range(config.max_decimals + 1)
        )
        row = replace(
            row, answers=normalize_answers([answer, *padded_answers]), published_answers=row.answers
        )
    return row
