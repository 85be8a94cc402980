"""The format-independent table that readers return, and its conversion to task rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from hintmix.core.task import Row
from hintmix.data.rows import LoadedRows, normalize_answers
from hintmix.data.tables.columns import (
    ColumnSelection,
    format_input,
    format_value,
    validate_no_surrogates,
)
from hintmix.errors import UsageError

NumberedRow = tuple[int, Sequence[Any]]
"""A row number, and one value per column."""


@dataclass(frozen=True)
class DataTable:
    """A header and a single-use iterator over the data rows."""

    header: list[str]
    rows: Iterator[NumberedRow]
    schema: Any = None
    """The Arrow schema, if the source is a Parquet file."""

    @classmethod
    def from_records(cls, header: list[str], numbered_records: Iterable[tuple[int, Any]]) -> Self:
        """Build a table from `(row number, dict)` pairs. A missing key gives the value None."""
        rows = ((number, list(map(record.get, header))) for number, record in numbered_records)
        return cls(header, rows)


def collect_header(numbered_records: Iterable[tuple[int, Any]]) -> list[str]:
    """Return the union of the keys in `(row number, dict)` pairs, in order of first occurrence."""
    merged_record: dict[str, Any] = {}
    for row_number, record in numbered_records:
        if not isinstance(record, dict):
            raise UsageError(
                f"Row {row_number} must be an object with one key per column, "
                f"got {type(record).__name__}."
            )
        merged_record |= record
    if not merged_record:
        raise UsageError("The table is empty.")
    return list(merged_record)


def extract_rows(table: DataTable, columns: ColumnSelection, id_prefix: str) -> LoadedRows:
    """Convert the selected `columns` of `table` to task rows, whose IDs start with `id_prefix`.

    A list in the output column holds multiple accepted answers. A row without an input or an
    answer is recorded in `skipped`, unless all of its values are empty.
    """
    columns = columns.resolve(table.header)
    input_indices = [table.header.index(name) for name in columns.inputs]
    output_index = table.header.index(columns.output)
    data = LoadedRows(columns=columns.inputs)
    for row_number, values in table.rows:
        row_id = f"{id_prefix}{row_number}"
        text = format_input(columns.inputs, [values[index] for index in input_indices])
        output = values[output_index]
        raw_answers = output if isinstance(output, list | tuple) else [output]
        answers = normalize_answers(map(format_value, raw_answers))
        if columns.answer_separator:
            answers = normalize_answers(
                part for answer in answers for part in answer.split(columns.answer_separator)
            )
        validate_no_surrogates(row_id, text, *answers)
        if answers and text:
            data.rows.append(Row(row_id, text, answers))
        elif any(map(format_value, values)):
            data.skipped.append(f"{row_id} (no {'input' if answers else 'answer'})")
    return data
