"""Fixtures shared by the tests of task loading."""

from pathlib import Path

import pytest

from hintmix import load_task


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a file in `tmp_path` and returns its path."""

    def write_content(name: str, content: str | bytes) -> Path:
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def load_pairs():
    """Return a function that calls `load_task` and returns `(input, *answers)` for every row."""
    return lambda source, **options: [
        (row.input, *row.answers) for row in load_task(source, **options).rows
    ]


@pytest.fixture
def sample_pairs():
    """Inputs and answers that incorrect quoting or type inference would alter."""
    return [("one, two", "NA"), ("first\nsecond", "007"), ('say "hi"; go', "None"), ("é", "3.10")]


@pytest.fixture
def sample_dataframe(sample_pairs):
    import pandas as pd

    return pd.DataFrame(sample_pairs, columns=["input", "output"])
