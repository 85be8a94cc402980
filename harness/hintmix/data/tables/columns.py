"""Resolve the input and output columns of a table, and format its values as text."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time
from typing import Any

from hintmix.errors import UsageError, make_unknown_name_error

# Default column names in priority tiers. Names within a tier have equal priority, and a later
# tier is used only if the header has no name from an earlier one.
_INPUT_NAME_TIERS = (("input", "inputs"), ("text", "question", "prompt", "sentence", "query"))
_OUTPUT_NAME_TIERS = (
    ("output", "outputs"),
    ("answer", "answers", "label", "labels", "target", "targets", "expected", "gold"),
    ("category", "class", "completion", "response"),
)
_SURROGATE = re.compile("[\ud800-\udfff]")


def _normalize_name(name: object) -> str:
    return re.sub(r"[\s_-]+", " ", str(name)).strip().casefold()


def _normalize_header(header: Iterable[object]) -> set[str]:
    return set(map(_normalize_name, header)) - {""}


@dataclass(frozen=True)
class ColumnSelection:
    """The columns that the user specified. `resolve` infers empty fields from the default names."""

    inputs: tuple[str, ...] = ()
    output: str = ""
    answer_separator: str = ""
    """The delimiter between multiple accepted answers in one value."""
    requires_output: bool = True
    """If false, the table is unlabeled and only input columns are inferred."""
    preferred_input: str = ""
    """An input column that takes priority over the default names, if the header has it."""

    @classmethod
    def for_inputs(
        cls, training_columns: Sequence[str], requested_columns: Sequence[str] = ()
    ) -> "ColumnSelection":
        """Select the input columns of an unlabeled table that a prompt is applied to.

        Args:
            training_columns: The input columns of the table that the prompt was optimized on.
            requested_columns: The user's replacements for `training_columns`, in the same order.
        """
        expected_count = max(1, len(training_columns))
        if requested_columns and len(requested_columns) != expected_count:
            order_hint = (
                f" in this order: {', '.join(training_columns)}" if training_columns else ""
            )
            raise UsageError(
                f"--input is {list(requested_columns)}, but the prompt takes {expected_count} "
                f"input column(s){order_hint}."
            )
        if requested_columns or len(training_columns) != 1:
            return cls(inputs=tuple(requested_columns or training_columns), requires_output=False)
        return cls(requires_output=False, preferred_input=training_columns[0])

    def count_matched_roles(self, header: Iterable[object]) -> int:
        """Count the roles (input and output) that a candidate `header` has a column for."""
        header_names = _normalize_header(header)
        input_names = self.inputs or [
            name for tier in self._get_input_name_tiers(header_names) for name in tier
        ]
        second_role_names: Sequence[str]
        if not self.requires_output:
            # With no output role, a requested input counts twice. It must outrank a default name,
            # which may be the text of a data row.
            second_role_names = self.inputs or [self.preferred_input]
        elif self.output:
            second_role_names = [self.output]
        else:
            second_role_names = [name for tier in _OUTPUT_NAME_TIERS for name in tier]
        return sum(
            any(_normalize_name(name) in header_names for name in role_names)
            for role_names in (input_names, second_role_names)
        )

    def resolve(self, header: Sequence[str]) -> "ColumnSelection":
        """Return a copy whose `inputs` and `output` are exact names from `header`.

        Raises:
            UsageError: A column is missing, is ambiguous, or is both an input and the output.
        """
        inputs = tuple(_find_column(name, header) for name in self.inputs)
        output = _find_column(self.output, header) if self.output else ""
        unassigned = [name for name in header if name and name not in (*inputs, output)]
        if not inputs:
            name_tiers = self._get_input_name_tiers(_normalize_header(header))
            inputs = (_infer_column(name_tiers, unassigned, header, role="input"),)
        if self.requires_output and not output:
            output = _infer_column(_OUTPUT_NAME_TIERS, unassigned, header, role="output")
        if output in inputs:
            raise UsageError(
                f"Column {output!r} cannot be both an input and the output. "
                "Change --input or --output."
            )
        return replace(self, inputs=inputs, output=output)

    def _get_input_name_tiers(self, header_names: set[str]) -> list[tuple[str, ...]]:
        name_tiers = [(_normalize_name(self.preferred_input),), *_INPUT_NAME_TIERS]
        # In a wider table with no "target" column, "source" is usually the row's provenance.
        if len(header_names) <= 2 or header_names & {"target", "targets"}:
            name_tiers.append(("source",))
        return name_tiers


def _find_column(name: str, header: Sequence[str]) -> str:
    """Return the column of `header` that equals `name`, exactly or else after normalization."""
    matches = [column for column in header if column == name] or [
        column for column in header if _normalize_name(column) == _normalize_name(name)
    ]
    if len(matches) > 1:
        raise UsageError(f"{len(matches)} columns are named {name!r}. Rename all but one.")
    if not matches:
        raise make_unknown_name_error("column", name, filter(None, header))
    return matches[0]


def _infer_column(
    name_tiers: Sequence[Sequence[str]], candidates: Sequence[str], header: Sequence[str], role: str
) -> str:
    """Return the only column of `candidates` in the first of `name_tiers` that has a match."""
    for tier in name_tiers:
        matches = [column for column in candidates if _normalize_name(column) in tier]
        if len(matches) == 1:
            return _find_column(matches[0], header)
        if matches:
            break
    column_list = ", ".join(repr(name[:40]) for name in header[:30] if name)
    raise UsageError(f"Cannot infer the {role} column. Pass --{role} with one of: {column_list}.")


class JsonFloat(float):
    """A float parsed from JSON that keeps its literal, so that 3.10 is not formatted as 3.1."""

    def __init__(self, literal: str) -> None:
        # A trailing ".0" comes from serializers that write every number as a float.
        self.literal = literal.removesuffix(".0")


def format_value(value: Any) -> str:
    """Format a table `value` as stripped text. None and NaN become the empty string."""
    if isinstance(value, str):
        return value.replace("\r\n", "\n").strip()
    if isinstance(value, JsonFloat):
        return value.literal
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()  # Spreadsheets store a date as a datetime at midnight.
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    # An integer column is converted to floats as soon as one value is missing.
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def format_input(column_names: Sequence[str], values: Sequence[Any]) -> str:
    """Format a row's input `values`: one as its text, and several as `name: value` lines.

    The result is empty if all `values` are empty.
    """
    texts = list(map(format_value, values))
    if len(texts) == 1 or not any(texts):
        return texts[0]
    return "\n".join(f"{name}: {text}" for name, text in zip(column_names, texts, strict=True))


def validate_no_surrogates(row_id: object, *texts: str) -> None:
    """Raise `UsageError`, naming `row_id`, if any of `texts` contains a lone surrogate."""
    for text in texts:
        if match := _SURROGATE.search(text):
            raise UsageError(
                f"Row {row_id} contains the lone surrogate {match[0]!a}, "
                "such as from a truncated emoji. Remove it."
            )
