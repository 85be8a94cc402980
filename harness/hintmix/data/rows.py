"""The intermediate result that readers return and loaders convert to a `Task`."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from hintmix.core.task import LabelAliases, Row


@dataclass
class LoadedRows:
    """The rows and metadata of one file or dataset split."""

    rows: list[Row] = field(default_factory=list)
    instruction: str = ""
    """The instruction stored in the file, if any."""
    labels: tuple[LabelAliases, ...] = ()
    skipped: list[str] = field(default_factory=list)
    """The ID of each unusable row, followed by the reason in parentheses."""
    columns: tuple[str, ...] = ()
    """The input column names, if the source is a table."""


def normalize_answers(answers: Iterable[str]) -> tuple[str, ...]:
    """Strip `answers` and drop empty strings and duplicates, preserving order."""
    return tuple(dict.fromkeys(filter(None, map(str.strip, answers))))
