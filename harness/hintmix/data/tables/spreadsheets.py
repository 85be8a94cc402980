"""Read delimited text and Excel workbooks, detecting the delimiter, sheet and header row."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from hintmix.data.tables.columns import ColumnSelection, format_value
from hintmix.data.tables.table import DataTable, NumberedRow
from hintmix.errors import UsageError

# A title, notes and empty rows may precede the header.
_MAX_HEADER_SEARCH_ROWS = 30
_MAX_CSV_VALUE_LENGTH = 1 << 30
# In order of preference, if several give the same header score.
_DELIMITERS = "\t,;|"

RowReader = Callable[[], Iterable[Sequence[Any]]]
"""Returns a new iterator over all raw rows, starting at the first, on every call."""


class _HeaderScore(NamedTuple):
    """How much a row resembles a header. Higher is better, compared in field order."""

    matched_role_count: int
    nonempty_value_count: int
    """Capped at 2."""


def read_delimited_text(path: Path, columns: ColumnSelection, exit_stack: ExitStack) -> DataTable:
    """Read `path` with the delimiter that best matches `columns`. `exit_stack` closes the file."""
    csv.field_size_limit(_MAX_CSV_VALUE_LENGTH)

    def open_reader(delimiter: str, **options: Any) -> Any:
        file = exit_stack.enter_context(path.open(encoding="utf-8-sig", newline=""))
        return csv.reader(file, delimiter=delimiter, skipinitialspace=True, **options)

    delimiter = max(
        _DELIMITERS, key=lambda candidate: _find_header(open_reader(candidate), columns)[0]
    )
    if delimiter != "\t":
        return _build_table(lambda: _wrap_csv_errors(open_reader(delimiter, strict=True)), columns)
    strict_reader = open_reader(delimiter, strict=True)
    try:
        _validate_no_merged_rows(strict_reader)
    except csv.Error as error:
        if str(error) == "unexpected end of data":
            raise _make_quote_error(strict_reader, error) from None
        # Most TSV writers do not quote, so a value may start with a literal quote character.
        return _build_table(lambda: open_reader(delimiter, quoting=csv.QUOTE_NONE), columns)
    return _build_table(lambda: open_reader(delimiter), columns)


def _wrap_csv_errors(reader: Any) -> Iterator[list[str]]:
    try:
        yield from reader
    except csv.Error as error:
        raise _make_quote_error(reader, error) from None


def _make_quote_error(reader: Any, error: csv.Error) -> UsageError:
    return UsageError(
        f"Line {reader.line_num} has an unmatched or unescaped quote ({error}). "
        "Enclose the value in double quotes, and double each quote inside it."
    )


def _validate_no_merged_rows(rows: Iterable[Sequence[str]]) -> None:
    """Reject an unquoted TSV in which two literal quotes merge several rows into one value."""
    for row_number, row in enumerate(rows, 1):
        for value in row:
            complete_lines = value.split("\n")[:-1]
            if complete_lines and all("\t" in line for line in complete_lines):
                raise UsageError(
                    f"Row {row_number} has a quoted value that looks like several rows. If the "
                    "quotes are part of the text, save the file as JSON Lines or .xlsx."
                )


def read_workbook(path: Path, columns: ColumnSelection, exit_stack: ExitStack) -> DataTable:
    """Read the sheet of `path` that best matches `columns`. `exit_stack` closes the file."""
    from openpyxl import load_workbook

    file = exit_stack.enter_context(path.open("rb"))
    with _wrap_workbook_errors():
        sheets = load_workbook(file, read_only=True, data_only=True).worksheets

    def iterate_rows(sheet: Any) -> Iterator[Sequence[Any]]:
        with _wrap_workbook_errors():
            sheet.reset_dimensions()  # Some programs write incorrect sheet dimensions.
            yield from sheet.values

    scores = {sheet: _find_header(iterate_rows(sheet), columns)[0] for sheet in sheets}
    if not scores:
        raise UsageError("The workbook is empty.")
    best_sheet = max(scores, key=scores.__getitem__)
    role_count = 2 if columns.requires_output else max(1, scores[best_sheet].matched_role_count)
    matching_titles = [
        sheet.title for sheet, score in scores.items() if score.matched_role_count == role_count
    ]
    if len(matching_titles) > 1:
        raise UsageError(
            f"Multiple sheets have matching columns ({', '.join(matching_titles)}). Keep only one."
        )
    return _build_table(lambda: iterate_rows(best_sheet), columns)


@contextmanager
def _wrap_workbook_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # openpyxl propagates arbitrary exceptions from its parsers.
        raise UsageError(f"The file is not an Excel workbook, or is corrupt ({error}).") from None


def _find_header(
    rows: Iterable[Sequence[Any]], columns: ColumnSelection
) -> tuple[_HeaderScore, int]:
    """Return the best header score among the leading `rows`, and the index of the header row."""
    candidates = [list(map(format_value, row)) for row in islice(rows, _MAX_HEADER_SEARCH_ROWS)]
    if not candidates:
        return _HeaderScore(0, 0), 0
    nonempty_counts = [sum(map(bool, row)) for row in candidates]
    scores = [
        _HeaderScore(columns.count_matched_roles(row), min(2, nonempty_count))
        for row, nonempty_count in zip(candidates, nonempty_counts, strict=True)
    ]
    best_score = max(scores)
    header_index = scores.index(best_score)
    if best_score.matched_role_count == 1:
        # A single match may be the text of a data row. Prefer the first row that has at least as
        # many nonempty values.
        min_count = nonempty_counts[header_index]
        header_index = next(
            index for index, count in enumerate(nonempty_counts) if count >= min_count
        )
    return best_score, header_index


def _build_table(read_rows: RowReader, columns: ColumnSelection) -> DataTable:
    """Detect the header, and return the rows after it, padded with None to the header's length."""
    score, header_index = _find_header(read_rows(), columns)
    if score.nonempty_value_count == 0:
        raise UsageError("The table is empty.")
    rows = islice(read_rows(), header_index, None)
    raw_header = list(next(rows))
    column_count = len(raw_header)

    def iterate_data_rows() -> Iterator[NumberedRow]:
        for row_number, row in enumerate(rows, header_index + 2):
            if any(map(format_value, row[column_count:])):
                raise UsageError(
                    f"Row {row_number} has more values ({len(row)}) than the header "
                    f"({column_count}). Quote any value that contains the delimiter."
                )
            # Concatenated exports repeat their header. With one column, it could be real data.
            if list(row) != raw_header or column_count == 1:
                padding = [None] * (column_count - len(row))
                yield row_number, [*row[:column_count], *padding]

    return DataTable(list(map(format_value, raw_header)), iterate_data_rows())
