"""Renders the Python reference as Markdown, from signatures and docstrings."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

_SECTION = re.compile(r"^(Args|Returns|Raises):\n((?:\n?    .*\n?)+)", re.MULTILINE)
_ARGUMENT = re.compile(r"^    ([*\w]+): (.*(?:\n+        .*)*)", re.MULTILINE)


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table."""
    lines = (headings, ["---"] * len(headings), *rows)
    return "".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines
    )


def render_function(function: Any, prefix: str = "") -> str:
    """Return a heading, the signature, the description and a table of the parameters."""
    description, sections = _split_docstring(function)
    parts = [f"### {prefix}{function.__name__}", f"`{_format_signature(function)}`", description]
    if arguments := _ARGUMENT.findall(sections.get("Args", "")):
        types = {node.arg: node.annotation for node in _list_parameters(function)}
        rows = [
            (f"`{name}`", _format_type(types[name.lstrip("*")]), _join_lines(text))
            for name, text in arguments
        ]
        parts.append(format_table(("Parameter", "Type", "Meaning"), rows).rstrip())
    for title in ("Returns", "Raises"):
        if title in sections:
            parts.append(f"{title}: {_join_lines(sections[title])}")
    return "\n\n".join(parts) + "\n"


def render_class(cls: type, member_names: Sequence[str] = ()) -> str:
    """Return a heading, the description, and a table of the fields and of `member_names`."""
    rows = list(_list_fields(cls))
    for name in member_names:
        member = inspect.getattr_static(cls, name)
        if isinstance(member, property):
            return_type = _format_type(_parse_definition(member.fget).returns)
            rows.append((f"`{name}`", return_type, _join_lines(_split_docstring(member)[0])))
        else:
            description = _join_lines(_split_docstring(member)[0])
            rows.append((f"`{_format_signature(member)}`", "method", description))
    table = format_table(("Name", "Type", "Meaning"), rows)
    return f"### {cls.__name__}\n\n{_split_docstring(cls)[0]}\n\n{table}"


def _parse_definition(value: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def _split_docstring(value: Any) -> tuple[str, dict[str, str]]:
    docstring = inspect.cleandoc(value.__doc__)
    return _SECTION.sub("", docstring).strip(), dict(_SECTION.findall(docstring))


def _list_parameters(function: Any) -> list[ast.arg]:
    return [
        node for node in ast.walk(_parse_definition(function).args) if isinstance(node, ast.arg)
    ]


def _format_signature(function: Any) -> str:
    definition = _parse_definition(function)
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    parameters = re.sub(r"^self(, )?", "", ast.unparse(definition.args)).replace("'", '"')
    prefix = "await " if inspect.iscoroutinefunction(function) else ""
    return f"{prefix}{function.__name__}({parameters}) -> {ast.unparse(definition.returns)}"


def _format_type(annotation: Any) -> str:
    if isinstance(annotation, ast.Subscript) and ast.unparse(annotation.value) == "Annotated":
        annotation = annotation.slice.elts[0]  # type: ignore[attr-defined]
    text = ast.unparse(annotation).replace("'", '"')
    return f"`{text}`"


def _list_fields(cls: type) -> Iterator[tuple[str, str, str]]:
    """Yield each annotated field with the docstring that follows it, base classes' first."""
    fields = {}
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("hintmix."):
            continue
        for node, next_node in pairwise([*_parse_definition(base).body, None]):
            if not isinstance(node, ast.AnnAssign):
                continue
            name = ast.unparse(node.target)
            if not isinstance(next_node, ast.Expr):
                raise ValueError(f"The public field {base.__name__}.{name} has no docstring.")
            docstring = _join_lines(ast.literal_eval(next_node.value))
            fields[name] = _format_type(node.annotation), docstring
    return ((f"`{name}`", *details) for name, details in fields.items())


def _join_lines(text: str) -> str:
    return " ".join(re.sub(r"\n +- ", " ", text).split())
