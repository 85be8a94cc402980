"""Tests of the corrections that the benchmark readers apply to the published files."""

import pytest

from hintmix import load_task
from hintmix.scoring.scorer import Scorer

pytestmark = pytest.mark.usefixtures("mirror")


def test_rhymes_accepts_copied_input_only_with_published_scoring():
    rows = load_task("ii/rhymes").test_rows
    assert Scorer("exact").score_trivial_baselines(rows)["echo"] == 0
    assert Scorer("exact", "published").score_trivial_baselines(rows)["echo"] == 100


def test_cause_and_effect_alternates_position_of_answer():
    rows = load_task("ii/cause_and_effect").test_rows
    assert sum(row.input.startswith(f"Sentence 1: {row.answers[0]}") for row in rows) == 13


@pytest.mark.parametrize("name", ["bbii/question_selection", "bbii/timedial"])
def test_read_big_bench_shuffles_options_and_lists_them_in_input(name):
    rows = load_task(name).rows
    assert Scorer("choice").score_trivial_baselines(rows)["commonest"] < 45
    assert all(" ".join(option) in row.input for row in rows for option in row.options)


def test_tense_includes_target_tense_in_every_input():
    assert all("Change tense to" in row.input for row in load_task("bbii/tense").rows)


def test_translation_accepts_answer_without_dictionary_gloss():
    assert any("Beisl" in row.answers for row in load_task("ii/translation_en-de").rows)
