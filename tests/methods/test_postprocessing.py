"""Postprocessing of generated instructions and hints."""

import pytest

from hintmix.core.request import ModelOutput
from hintmix.methods.postprocessing import trim_to_complete_sentences


@pytest.mark.parametrize(
    ("text", "finish_reason", "expected"),
    [
        ("add one", "complete", "add one"),
        ("add one. Then take the", "truncated", "add one."),
        ('say "yes." Then', "truncated", 'say "yes."'),
        ("multiply by 3.", "truncated", ""),
        ("add 1. Then", "truncated", "add 1."),
        ("name a fruit, e.g. an", "truncated", ""),
        ("Do this.\n1. Read it.\n2. Th", "truncated", "Do this.\n1. Read it."),
        ("sort them. The steps are:", "complete", "sort them."),
    ],
)
def test_trim_to_complete_sentences_removes_incomplete_ending(text, finish_reason, expected):
    assert trim_to_complete_sentences(ModelOutput(text, finish_reason)) == expected
