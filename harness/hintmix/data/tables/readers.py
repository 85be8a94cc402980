"""Open a data file with the reader for its extension. All formats but `.json` are read lazily."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from hintmix.data.rows import LoadedRows
from hintmix.data.tables.columns import ColumnSelection, JsonFloat
from hintmix.data.tables.spreadsheets import read_delimited_text, read_workbook
from hintmix.data.tables.table import DataTable, collect_header, extract_rows
from hintmix.errors import UsageError

MAX_FILE_BYTES = 1 << 30
_PARQUET_BATCH_SIZE = 4096
_READ_ERRORS = (OSError, ValueError, BadZipFile, RecursionError, OverflowError, NotImplementedError)


def read_file(path: Path, columns: ColumnSelection, id_prefix: str = "") -> LoadedRows:
    """Read the labeled rows of `path`. A row's ID is `id_prefix` followed by its row number."""
    with open_table(path, columns) as table, wrap_read_errors(path):
        return extract_rows(table, columns, id_prefix)


@contextmanager
def open_table(
    path: Path, columns: ColumnSelection, streaming: bool = False
) -> Iterator[DataTable]:
    """Open `path` as a table whose rows can be iterated until the context exits.

    A row number is the line number in JSON Lines, the sheet row in delimited text and workbooks,
    and otherwise the one-based index.

    Args:
        path: The data file. Its extension selects the reader.
        columns: Used to detect the delimiter, the sheet and the header row.
        streaming: The caller holds only a few rows at a time, so `MAX_FILE_BYTES` is enforced
            only for `.json` and `.xlsx`.
    """
    suffix = path.suffix.lower()
    with ExitStack() as exit_stack:
        with wrap_read_errors(path):
            if suffix not in _READERS_BY_SUFFIX:
                raise UsageError(
                    f"Unsupported extension {suffix!r}. "
                    f"The file name must end in one of {', '.join(DATA_SUFFIXES)}."
                )
            if not streaming or suffix in (".json", ".xlsx"):
                _validate_file_size(path)
            table = _READERS_BY_SUFFIX[suffix](path, columns, exit_stack)
        yield table


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert I/O and parse errors to a `UsageError` whose message starts with `path`."""
    try:
        yield
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8. Save it as UTF-8 ('CSV UTF-8' in Excel).") from None
    except _READ_ERRORS as error:
        raise UsageError(f"{path}: {error}") from None


def _validate_file_size(path: Path) -> None:
    size = _estimate_uncompressed_size(path)
    if size > MAX_FILE_BYTES:
        raise UsageError(
            f"The uncompressed size, at least {size:,} bytes, is over the limit of "
            f"{MAX_FILE_BYTES >> 30} GiB. Use a subset of the rows."
        )


def _estimate_uncompressed_size(path: Path) -> int:
    file_size, suffix = path.stat().st_size, path.suffix.lower()
    if file_size > MAX_FILE_BYTES:
        return file_size
    if suffix == ".xlsx":
        with ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    if suffix == ".parquet":
        from pyarrow import parquet

        metadata = parquet.read_metadata(path)
        encoded_size = sum(
            metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups)
        )
        # Repeated values encode to almost nothing, but each takes at least 8 bytes in memory.
        return max(encoded_size, 8 * metadata.num_rows * metadata.num_columns)
    return file_size


def _read_json(path: Path, _columns: ColumnSelection, _exit_stack: ExitStack) -> DataTable:
    """Read a list of objects, either at the top level or as the only list in an object."""
    records = json.loads(path.read_text(encoding="utf-8-sig"), parse_float=JsonFloat)
    if isinstance(records, dict):
        list_values = [value for value in records.values() if isinstance(value, list)]
        records = list_values[0] if len(list_values) == 1 else None
    if not isinstance(records, list):
        raise UsageError("The file must contain exactly one list, with one object per row.")
    return DataTable.from_records(collect_header(enumerate(records, 1)), enumerate(records, 1))


def _read_json_lines(path: Path, _columns: ColumnSelection, exit_stack: ExitStack) -> DataTable:
    decode_json = json.JSONDecoder(parse_float=JsonFloat).decode

    def iterate_records() -> Iterator[tuple[int, Any]]:
        file = exit_stack.enter_context(path.open(encoding="utf-8-sig"))
        for line_number, line in enumerate(file, 1):
            try:
                if line.strip():
                    yield line_number, decode_json(line)
            except json.JSONDecodeError as error:
                raise UsageError(f"Line {line_number} is not valid JSON: {error.msg}.") from None

    return DataTable.from_records(collect_header(iterate_records()), iterate_records())


def _read_parquet(path: Path, _columns: ColumnSelection, exit_stack: ExitStack) -> DataTable:
    from pyarrow import parquet

    file = exit_stack.enter_context(parquet.ParquetFile(path, pre_buffer=False))
    records = (
        record for batch in file.iter_batches(_PARQUET_BATCH_SIZE) for record in batch.to_pylist()
    )
    table = DataTable.from_records(file.schema_arrow.names, enumerate(records, 1))
    return replace(table, schema=file.schema_arrow)


_READERS_BY_SUFFIX = {
    ".csv": read_delimited_text,
    ".tsv": read_delimited_text,
    ".txt": read_delimited_text,
    ".json": _read_json,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".parquet": _read_parquet,
    ".xlsx": read_workbook,
}
DATA_SUFFIXES = tuple(_READERS_BY_SUFFIX)
