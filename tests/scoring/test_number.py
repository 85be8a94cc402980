"""The `number` metric."""

import pytest

from hintmix import score


@pytest.mark.parametrize(
    ("output", "answer", "expected"),
    [
        ("3 + 4 = 7, so 7 * 2 = 14.", "14", 1),
        ("The answer is 1,250. That took 3 steps.", "1250", 1),
        ("The answer is 3 + 4 = 7.", "7", 1),
        ("So she has $18.00.", "18", 1),
        ("#### -3", "-3", 1),
        ("#### Step 1\nAdd.\n#### Step 2\nShe makes $18.", "18", 1),
        ("The answer is 18 because 20 - 18 = 2.", "18", 1),
        ("Answer: She has 16 eggs and sells 9 of them for $18.", "18", 1),
        ("The answer is **18** eggs in 2 days.", "18", 1),
        ("It is 3", "-3", 0),
        ("10-3", "3", 1),
        (r"\boxed{\frac{1}{2}} after 3 tries", "0.5", 1),
        ("39", "39.0", 1),
        ("1/2", "2", 0),
        ("0.000001", "0.000002", 0),
        ("9" * 5000, "9", 0),
    ],
)
def test_score_number_compares_final_number(output, answer, expected):
    assert score(output, [answer], "number") == expected
