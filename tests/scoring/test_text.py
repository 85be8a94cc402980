"""The word-level metrics under the standard scoring rule."""

import pytest

from hintmix import score


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ("Cold.", "cold"),
        (' "cold"\nInput: up', "cold"),
        ("**Cold**", "cold"),
        ("- cold", "cold"),
        ("Output: cold", "cold"),
        ("Cold. It is the opposite of hot.", "cold"),
        ("twenty six", "twenty-six"),
        ("one hundred and five", "one hundred five"),
        ("1,000", "1000"),
        ("-3.5.", "−3.5"),
        ("3 probably", "3 - probably"),
        ("]>", "] >"),
        ("[6,18]", "[6, 18]"),
        ("dont", "don’t"),
        ("tourist attractions", "tourist_attractions"),
        ("Sentence 2: It rained.", "It rained."),
        ("cafe\u0301", "café"),
        ("你好。", "你好"),
        ("one\ntwo", "one\ntwo"),
    ],
)
def test_exact_match_ignores_formatting(output, answer):
    assert score(output, [answer], "exact") == 1


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ("3.14", "3.99"),
        ("1/2", "12"),
        ("-5", "5"),
        ("-$5.00", "$5.00"),
        ("-x", "x"),
        ("A-", "A"),
        ("Sentence 1: It rained. Sentence 2: It was wet.", "It rained."),
        (".5", "5"),
        ("1. Add the numbers", "1"),
        ("7", "007"),
        ("C", "C++"),
        ("] >", "] )"),
        ("", "] )"),
        ("!", "?"),
        ("Autorinnen", "Autor*innen"),
        ("St. Louis", "St. Paul"),
        ("not the same", "same"),
        ("one", "one\ntwo"),
    ],
)
def test_exact_match_fails_when_meaning_differs(output, answer):
    assert score(output, [answer], "exact") == 0


def test_set_match_requires_and_when_answer_contains_it():
    assert score("are and", ["and are"], "set") == 1
    assert score("are", ["and are"], "set") == 0
