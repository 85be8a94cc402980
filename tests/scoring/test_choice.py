"""The `choice` metric."""

import pytest

from hintmix import score
from hintmix.core.request import ModelOutput
from hintmix.core.task import Row
from hintmix.scoring.scorer import Scorer

OPTIONS = (("(A)", "a red hat"), ("(B)", "the cat"), ("(C)", "the cat's bowl"))


def score_with_options(output, answer):
    row = Row("", "", (answer,), OPTIONS)
    return Scorer("choice").score_output(row, ModelOutput(output, "complete"))


@pytest.mark.parametrize(
    "output",
    [
        "(B). ",
        "**B**",
        "The answer is B",
        "b",
        "B) the cat",
        "the cat",
        "I think that it is option b.",
        "A careful reader picks (B).",
        "(A) is tempting. The answer is (B).",
        "(B), not (A)",
    ],
)
def test_choice_extracts_option_from_varied_formats(output):
    assert score_with_options(output, "(B)") == (1, "right")
    assert score_with_options(output, "(A)") == (0, "wrong")


@pytest.mark.parametrize("output", ["(B). ", "**B**", "The answer is B"])
@pytest.mark.parametrize("answer", ["B", "(B)"])
def test_choice_matches_letter_without_options(output, answer):
    assert score(output, [answer], "choice") == 1
    assert score(output.replace("B", "C"), [answer], "choice") == 0


@pytest.mark.parametrize("output", ["", "no idea", "(A) or (B)", "A or B", "(Z)"])
def test_choice_is_unparsed_when_output_names_zero_or_several_options(output):
    assert score_with_options(output, "(B)") == (0, "unparsed")


@pytest.mark.parametrize(
    ("output", "labels", "expected_label"),
    [
        ("invalid", ("valid", "invalid"), "invalid"),
        ("It is invalid.", ("valid", "invalid"), "invalid"),
        ("It is not valid.", ("valid", "invalid"), None),
        ("It is not deductively valid.", ("valid", "invalid"), None),
        ("That cannot be correct.", ("correct", "incorrect"), None),
        ("It is not valid but invalid.", ("valid", "invalid"), "invalid"),
        ("That is non-entailment.", ("entailment", "non-entailment"), "non-entailment"),
        ("They are not the same.", ("same", "not the same"), "not the same"),
        ("Yes, there is no doubt.", ("yes", "no"), "yes"),
        ("No it does not", ("yes", "no"), "no"),
        ("yes or no", ("yes", "no"), None),
        ("The cat's bowl, surely", ("the cat", "the cat's bowl"), "the cat's bowl"),
        ("I give it 3.5", ("3", "5"), None),
    ],
)
def test_choice_ignores_negated_label_and_substring_of_label(output, labels, expected_label):
    for label in labels:
        assert score(output, [label], "choice", options=labels) == (label == expected_label)


def test_choice_infers_opposite_label_without_options():
    assert score("invalid", ["valid"], "choice") == 0
    assert score("valid or invalid", ["valid"], "choice") == 0
