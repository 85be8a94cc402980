"""The format-independent table that every report format renders."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


class TableCell(NamedTuple):
    text: str = ""
    style: Literal["", "bold", "dim"] = ""


@dataclass
class ReportTable:
    """A titled table with footnotes. The HTML report's JavaScript reads these field names."""

    title: str
    text_columns: list[str]
    """The headers of the left-aligned columns."""
    numeric_columns: list[str]
    """The headers of the right-aligned columns, which follow `text_columns`."""
    rows: list[list[TableCell]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)
    """The same data without rounding, for JSON and CSV output."""

    @property
    def headers(self) -> list[str]:
        return self.text_columns + self.numeric_columns

    def add_row(self, *values: TableCell | str) -> None:
        """Append a row, padded with empty cells to the number of columns."""
        row = [TableCell(value) if isinstance(value, str) else value for value in values]
        padding = [TableCell()] * (len(self.headers) - len(row))
        self.rows.append(row + padding)


def make_score_cell(text: str, *, is_best: bool) -> TableCell:
    """Return `text` as a table cell, in bold if it is the best score of its row."""
    return TableCell(text, "bold" if is_best else "")


def format_signed_interval(interval: tuple[float, float]) -> str:
    """Format the confidence interval of a difference, as in `-1.2 to +3.4`."""
    low, high = interval
    return f"{low:+.1f} to {high:+.1f}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or regular plural of `noun`, as in `1,200 rows`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
