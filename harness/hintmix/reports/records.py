"""Conversion of a report's finished cells to records for JSON and CSV output."""

from typing import Any

from hintmix.results.paths import CellPaths
from hintmix.results.schema import Report


def build_records(report: Report, *, flatten: bool = False) -> list[dict[str, Any]]:
    """Build one record per finished cell: its result.json and the paths of its other files.

    With `flatten`, records hold only scalars: status counts and trivial baseline scores become
    top-level keys, `reference` is the published score, and other nested values are omitted.
    """
    records = []
    for cell_directory, cell in report.done:
        record = cell.model_dump(mode="json")
        paths = CellPaths(cell_directory.resolve())
        record |= {
            "prompt": str(paths.prompt),
            "rows": str(paths.rows),
            "search": str(paths.search_trace),
        }
        published = report.references.get(cell.folder)
        if flatten:
            record = {
                key: value for key, value in record.items() if not isinstance(value, dict | list)
            }
            record.update(cell.statuses.items())
            record.update(cell.hollow)
            record["reference"] = published.score if published else None
        else:
            record["reference"] = published.model_dump() if published else None
        records.append(record)
    return records
