"""Write tables incrementally, escaping text that a spreadsheet would evaluate as a formula."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from functools import partial
from io import TextIOWrapper
from itertools import batched
from math import isfinite
from pathlib import Path
from typing import Any, BinaryIO

from hintmix.data.tables.columns import format_value
from hintmix.errors import UsageError

Rows = Iterable[Sequence[Any]]
TableWriter = Callable[[BinaryIO, Sequence[str], Rows, Any], None]
"""Takes the file, the header, the rows, and the Arrow schema of the leading columns or None."""

_MAX_XLSX_DATA_ROWS = 1_048_575
_MAX_XLSX_VALUE_LENGTH = 32_767
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"\s*[+-]?[\d.,]*(\d[eE][+-]?\d+)?%?\s*")
# XML cannot represent these characters. Excel decodes _xHHHH_ as the code point HHHH.
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_PARQUET_ROW_GROUP_SIZE = 16_384


def get_writer(path: Path) -> TableWriter:
    """Return the writer for the extension of `path`."""
    suffix = path.suffix.lower()
    if suffix not in _WRITERS_BY_SUFFIX:
        raise UsageError(f"Output path {path} must end in one of {', '.join(_WRITERS_BY_SUFFIX)}.")
    return _WRITERS_BY_SUFFIX[suffix]


def escape_formula(value: Any) -> str:
    """Format `value` for CSV, prefixing an apostrophe if a spreadsheet would evaluate it."""
    text = _serialize_value(value)
    if _FORMULA_PREFIX.match(text) and not _NUMBER.fullmatch(text):
        return f"'{text}"
    return text


def make_unique_name(name: str, existing_names: Sequence[str]) -> str:
    """Return the first of `name`, `name_2`, `name_3`, ... that is not in `existing_names`."""
    unique_name, suffix = name, 1
    while unique_name in existing_names:
        suffix += 1
        unique_name = f"{name}_{suffix}"
    return unique_name


def validate_spreadsheet_row(row_number: int, values: Iterable[Any]) -> None:
    """Raise `UsageError` if `row_number` or any of `values` exceeds the limits of `.xlsx`.

    `row_number` is one-based and excludes the header.
    """
    if row_number > _MAX_XLSX_DATA_ROWS:
        raise UsageError(
            f"An .xlsx sheet is limited to {_MAX_XLSX_DATA_ROWS:,} data rows. "
            "Use another format for --out."
        )
    for text in map(_serialize_value, values):
        if len(text) > _MAX_XLSX_VALUE_LENGTH:
            raise UsageError(
                f"The value starting with {text[:40]!r} is too long for .xlsx: {len(text):,} "
                f"characters, limit {_MAX_XLSX_VALUE_LENGTH:,}. Use another format for --out."
            )


def _serialize_value(value: Any) -> str:
    """Format `value` as text, backslash-escaping lone surrogates, which UTF-8 cannot encode."""
    text = value if isinstance(value, str) else format_value(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _deduplicate_header(header: Sequence[str]) -> list[str]:
    unique_names: list[str] = []
    for name in header:
        unique_names.append(make_unique_name(name, unique_names))
    return unique_names


def _write_delimited_text(
    delimiter: str, file: BinaryIO, header: Sequence[str], rows: Rows, _schema: Any
) -> None:
    text_file = TextIOWrapper(file, encoding="utf-8", newline="")
    try:
        writer = csv.writer(text_file, delimiter=delimiter)
        writer.writerow(map(escape_formula, header))
        writer.writerows(map(escape_formula, row) for row in rows)
    finally:
        text_file.detach()  # Otherwise, the wrapper would close the caller's file.


def _encode_json_records(header: Sequence[str], rows: Rows) -> Iterator[bytes]:
    """Encode each of `rows` as a JSON object. NaN and infinity become null."""
    keys = _deduplicate_header(header)
    for row in rows:
        record = {
            key: None if isinstance(value, float) and not isfinite(value) else value
            for key, value in zip(keys, row, strict=True)
        }
        text = json.dumps(record, ensure_ascii=False, default=format_value)
        yield text.encode(errors="backslashreplace")


def _write_json_lines(file: BinaryIO, header: Sequence[str], rows: Rows, _schema: Any) -> None:
    file.writelines(record + b"\n" for record in _encode_json_records(header, rows))


def _write_json(file: BinaryIO, header: Sequence[str], rows: Rows, _schema: Any) -> None:
    file.write(b"[")
    separator = b"\n"
    for record in _encode_json_records(header, rows):
        file.write(separator + record)
        separator = b",\n"
    file.write(b"\n]\n")


def _write_parquet(file: BinaryIO, header: Sequence[str], rows: Rows, schema: Any) -> None:
    """Write the leading columns with the types in `schema`, and the remaining ones as strings."""
    import pyarrow
    from pyarrow import parquet

    typed_fields = list(schema or ())
    typed_count = len(typed_fields)
    string_fields = [(name, pyarrow.string()) for name in _deduplicate_header(header)[typed_count:]]
    output_schema = pyarrow.schema([*typed_fields, *string_fields])
    with parquet.ParquetWriter(file, output_schema) as writer:
        for row_group in batched(rows, _PARQUET_ROW_GROUP_SIZE):
            columns = [list(column) for column in zip(*row_group, strict=True)]
            columns[typed_count:] = [
                [None if value is None else _serialize_value(value) for value in column]
                for column in columns[typed_count:]
            ]
            writer.write_table(pyarrow.table(columns, schema=output_schema))


def _write_workbook(file: BinaryIO, header: Sequence[str], rows: Rows, _schema: Any) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def convert_value(value: Any) -> Any:
        if _is_native_xlsx_value(value):
            return value
        text = _INVALID_XML_CHARACTER.sub(
            lambda match: f"_x{ord(match[0]):04X}_", _serialize_value(value)
        )
        validate_spreadsheet_row(1, [text])
        string_value = WriteOnlyCell(sheet, text)
        string_value.data_type = "s"  # Otherwise, text that starts with "=" becomes a formula.
        return string_value

    try:
        sheet.append(list(map(convert_value, header)))
        for row in rows:
            sheet.append(list(map(convert_value, row)))
    finally:
        workbook.save(file)  # This also deletes openpyxl's temporary file.


def _is_native_xlsx_value(value: Any) -> bool:
    """Return whether `.xlsx`, which has 15 digits and no time zones, stores `value` unconverted."""
    if isinstance(value, datetime | time):
        return value.tzinfo is None
    if isinstance(value, int | float):
        return abs(value) < 1e15
    return value is None or isinstance(value, date | timedelta)


_WRITERS_BY_SUFFIX: dict[str, TableWriter] = {
    ".csv": partial(_write_delimited_text, ","),
    ".tsv": partial(_write_delimited_text, "\t"),
    ".txt": partial(_write_delimited_text, "\t"),
    ".json": _write_json,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}
