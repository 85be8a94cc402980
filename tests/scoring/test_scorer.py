"""Row statuses, aggregate scores and trivial baselines."""

import pytest

from helpers.fakes import make_rows
from hintmix.core.request import ModelOutput
from hintmix.core.task import Row
from hintmix.scoring.scorer import Scorer, compute_balanced_accuracy

OPTIONS = (("(A)", "a red hat"), ("(B)", "the cat"), ("(C)", "the cat's bowl"))
CHOICE_ROW = Row("", "", ("(B)",), OPTIONS)
NUMBER_ROW = Row("", "", ("7",))


@pytest.mark.parametrize(
    ("metric", "row", "output", "expected"),
    [
        ("number", NUMBER_ROW, ModelOutput("First 2 + 5 = 7", "truncated"), (0, "truncated")),
        ("choice", CHOICE_ROW, ModelOutput("(B) because the", "truncated"), (1, "right")),
        ("exact", NUMBER_ROW, ModelOutput("", "overlong"), (0, "overlong")),
    ],
)
def test_score_output_depends_on_metric_when_output_is_incomplete(metric, row, output, expected):
    assert Scorer(metric).score_output(row, output) == expected


def test_compute_balanced_accuracy_weights_classes_equally():
    rows = make_rows([("a", "yes"), ("b", "yes"), ("c", "yes"), ("d", "no")])
    assert compute_balanced_accuracy(rows, [1, 1, 1, 0]) == 0.5


def test_score_trivial_baselines_scores_copied_input_and_majority_class():
    rows = make_rows([("sheep", "sheep"), ("cat", "cats"), ("kitten", "cats"), ("dog", "dogs")])
    assert Scorer("exact").score_trivial_baselines(rows) == {"echo": 25, "commonest": 50}
