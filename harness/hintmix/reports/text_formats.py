"""Serializers for JSON, CSV, Markdown and LaTeX. Each escapes its format's special characters."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from hintmix.data.tables.writers import escape_formula
from hintmix.reports.table import ReportTable, TableCell

# An underscore between two alphanumeric characters is not emphasis, and needs no escape.
_MARKDOWN_SPECIAL_CHARACTER = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        # Directly after \\ or a booktabs rule, these two would be parsed as its argument.
        "[": "{[}",
        "*": "{*}",
    }
)


def format_json(records: Sequence[Mapping[str, Any]]) -> str:
    """Serialize `records` as an indented JSON array."""
    return json.dumps(records, indent=2) + "\n"


def format_csv(records: Sequence[Mapping[str, Any]]) -> str:
    """Serialize `records` as CSV, with a column for every key and formulas escaped."""
    header = list(dict.fromkeys(key for record in records for key in record))
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(escape_formula, header))
    writer.writerows([escape_formula(record.get(key)) for key in header] for record in records)
    return buffer.getvalue()


def format_markdown(tables: Iterable[ReportTable]) -> str:
    """Serialize `tables` as Markdown: a heading, a pipe table and the notes for each."""
    blocks = (block for table in tables for block in _format_markdown_blocks(table))
    return "\n\n".join(block for block in blocks if block) + "\n"


def _format_markdown_blocks(table: ReportTable) -> Iterator[str]:
    header = _format_markdown_row(map(TableCell, table.headers))
    delimiter = "|" + " --- |" * len(table.text_columns) + " ---: |" * len(table.numeric_columns)
    yield f"### {_escape_markdown(table.title)}"
    yield "\n".join([header, delimiter, *map(_format_markdown_row, table.rows)])
    yield _escape_markdown(" ".join(table.notes))


def _format_markdown_row(row: Iterable[TableCell]) -> str:
    texts = []
    for cell in row:
        text = _escape_markdown(cell.text)
        texts.append(f"**{text}**" if cell.style == "bold" else text)
    return f"| {' | '.join(texts)} |"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\g<0>", _collapse_whitespace(text))


def format_latex(tables: Iterable[ReportTable]) -> str:
    """Serialize `tables` as LaTeX `table` environments, which need the booktabs package."""
    return "\n".join(line for table in tables for line in _format_latex_lines(table))


def _format_latex_lines(table: ReportTable) -> Iterator[str]:
    caption = _escape_latex(" ".join([f"{table.title}.", *table.notes]))
    alignments = "l" * len(table.text_columns) + "r" * len(table.numeric_columns)
    yield r"\begin{table}"
    yield r"\centering"
    yield rf"\caption{{{caption}}}"
    yield rf"\begin{{tabular}}{{{alignments}}}"
    yield r"\toprule"
    yield _format_latex_row(map(TableCell, table.headers))
    yield r"\midrule"
    yield from map(_format_latex_row, table.rows)
    yield from (r"\bottomrule", r"\end{tabular}", r"\end{table}", "")


def _format_latex_row(row: Iterable[TableCell]) -> str:
    texts = []
    for cell in row:
        text = _escape_latex(cell.text)
        texts.append(rf"\textbf{{{text}}}" if cell.style == "bold" else text)
    return " & ".join(texts) + r" \\"


def _escape_latex(text: str) -> str:
    return _collapse_whitespace(text).translate(_LATEX_ESCAPES)


def _collapse_whitespace(text: str) -> str:
    """Replace each run of whitespace and non-printable characters with one space."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(printable.split())
