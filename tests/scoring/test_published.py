"""The scoring rule of the Instruction Induction papers."""

import pytest

from hintmix import score


@pytest.mark.parametrize(
    ("output", "answer", "expected"),
    [("3.14", "3.99", 1), ("1/2", "12", 1), ("Ice-cold. Yes", "ice cold", 1), ("hot", "cold", 0)],
)
def test_exact_match_reproduces_published_bugs(output, answer, expected):
    assert score(output, [answer], "exact", scoring="published") == expected
