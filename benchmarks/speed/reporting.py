"""Prints measurements as a Markdown table, one row at a time."""

from hintmix.results import provenance


def print_header(title: str, *column_names: str) -> None:
    """Print `title` with the hardware and library versions, and then the table's header."""
    print(f"{title}; {provenance.describe_hardware()}; {provenance.get_library_versions()}\n")
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def print_row(*values: object) -> None:
    """Print one row of the table, and flush it."""
    print(f"| {' | '.join(map(str, values))} |", flush=True)
