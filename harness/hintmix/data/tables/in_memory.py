"""Read in-memory tables: DataFrames, Hugging Face datasets and lists of dicts."""

from collections.abc import Mapping
from typing import Any

from hintmix.data.rows import LoadedRows
from hintmix.data.tables.columns import ColumnSelection
from hintmix.data.tables.table import DataTable, collect_header, extract_rows
from hintmix.errors import UsageError


def read_object(source: Any, columns: ColumnSelection) -> tuple[LoadedRows, LoadedRows]:
    """Read `source`, which is a table or a mapping from split name to table.

    Returns:
        The rows to split, and the predefined test rows (empty if `source` has none).
    """
    if not isinstance(source, Mapping):
        return _read_table(source, columns, id_prefix=""), LoadedRows()
    splits = {
        name: _read_table(table, columns, id_prefix=f"{name}:") for name, table in source.items()
    }
    if len(splits) == 1:
        return next(iter(splits.values())), LoadedRows()
    if "train" not in splits:
        raise UsageError(f"Expected a split named 'train', got {list(splits)}. Rename one of them.")
    # Many datasets publish their test split without labels, which leaves it with no usable rows.
    for name in ("test", "validation", "dev"):
        if name in splits and splits[name].rows:
            return splits["train"], splits[name]
    return splits["train"], LoadedRows()


def _read_table(table: Any, columns: ColumnSelection, id_prefix: str) -> LoadedRows:
    # Duck typing avoids importing `datasets` and `pandas`.
    if hasattr(table, "features"):
        records = _convert_dataset_to_records(table)
    elif hasattr(table, "iloc"):
        records = _convert_dataframe_to_records(table)
    elif isinstance(table, list | tuple):
        records = list(table)
    else:
        raise UsageError(
            "A task must be a name, a path, a DataFrame, a Dataset or a list of dicts, "
            f"got {type(table).__name__}."
        )
    header = collect_header(enumerate(records, 1))
    return extract_rows(DataTable.from_records(header, enumerate(records, 1)), columns, id_prefix)


def _convert_dataset_to_records(dataset: Any) -> list[dict[str, Any]]:
    """Replace `ClassLabel` indices with class names. A negative index means unlabeled."""
    records: list[dict[str, Any]] = dataset.to_list()
    for column, feature in dataset.features.items():
        if class_names := getattr(feature, "names", None):
            for record in records:
                index = record[column]
                record[column] = None if index is None or index < 0 else class_names[index]
    return records


def _convert_dataframe_to_records(dataframe: Any) -> list[dict[str, Any]]:
    """Replace missing values with None, and NumPy values with Python values."""
    records = dataframe.astype(object).where(dataframe.notna(), None).to_dict("records")
    return [
        {
            str(column): value.tolist() if hasattr(value, "tolist") else value
            for column, value in record.items()
        }
        for record in records
    ]
