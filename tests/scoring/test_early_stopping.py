"""A prefix that satisfies an early-stop condition has the score of every continuation."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hintmix.core.request import ModelOutput
from hintmix.core.task import Row
from hintmix.scoring.base import SCORING_RULES
from hintmix.scoring.registry import METRICS
from hintmix.scoring.scorer import Scorer

NEWLINE, NEXT_INPUT = ("\n",), ("\nInput:",)
OPTIONS = (("(A)", "cold"), ("(B)", "old"))
FRAGMENTS = [
    *["cold", "Cold", "old", "é", "e", "\u0301", "ß", "ss", "дом", "Σ", "好", "1", "000", "2"],
    *[" ", " ", "\t", " and ", " and", "and", ". ", ".", ",", "-", "*", "**", "'", "!", "?", ":"],
    *["\n", "\nInput:", "\nIn", "<think>", "hundred", "hundred and ", "1,000", "(A)", "B", "It"],
    *["Output: ", "Answer:", "Sentence 1:", "Sentence 2: ", "Sentence", " 1:", " answer is "],
    *[" cold", " old", " warm", ". It is", ". Sentence 2"],
]
CONDITIONS = [(name, rule) for name, metric in METRICS.items() for rule in metric.stop_conditions]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=4).map("".join)


def make_condition(metric, answer, rule="standard", stop_strings=NEWLINE, options=OPTIONS):
    return Scorer(metric, rule).make_early_stop_condition(
        Row("", "", (answer,), options), "<think>", stop_strings
    )


def apply_stop_strings(output, stop_strings):
    """Truncate `output` at the stop string that completes first, as the engines do."""
    spans = [(output.find(stop) + len(stop), output.find(stop)) for stop in stop_strings]
    return output[: min((span for span in spans if span[1] >= 0), default=(0, None))[1]]


def assert_condition_is_sound(scorer, row, output, stop_strings):
    """Generate `output` byte by byte, with the token limit at any later character."""
    condition = scorer.make_early_stop_condition(row, "<think>", stop_strings)
    encoded = output.encode()
    for byte_count in range(len(encoded) + 1 if condition else 0):
        prefix = encoded[:byte_count].decode(errors="replace")
        if any(stop in prefix for stop in stop_strings):
            return
        if condition.should_stop(prefix):
            expected = scorer.score_output(row, ModelOutput(prefix.strip(), "complete")).score
            for length in range(len(prefix), len(output) + 1):
                text = apply_stop_strings(output[:length], stop_strings).strip()
                assert not text.startswith("<think>")
                for finish_reason in ("complete", "truncated"):
                    actual = scorer.score_output(row, ModelOutput(text, finish_reason)).score
                    assert actual == expected, (prefix, text)
            return


@pytest.mark.parametrize(("metric", "rule"), CONDITIONS)
@settings(max_examples=500)
@given(
    answers=st.lists(texts, min_size=1, max_size=2),
    label=st.sampled_from(["", " ", "Output: ", "**", "Sentence 1: ", "one hundred and ", "\n"]),
    parts=st.lists(st.none() | texts, min_size=1, max_size=4),
    options=st.sampled_from([(), OPTIONS]),
    stop_strings=st.sampled_from([NEWLINE, NEXT_INPUT, (), ("old", ". It")]),
)
def test_condition_preserves_score(metric, rule, answers, label, parts, options, stop_strings):
    output = label + "".join(answers[0] if part is None else part for part in parts)
    row = Row("", "", tuple(answers), options)
    assert_condition_is_sound(Scorer(metric, rule), row, output, stop_strings)


@pytest.mark.parametrize(("metric", "rule"), CONDITIONS)
@pytest.mark.parametrize(
    ("answer", "output"),
    [
        ("and so on", " and so on"),
        ("1000", "1,000 and more"),
        ("1,000 more", "1,000 more"),
        ("?", "? ! no"),
        ("* cold", "*cold is it* not"),
        ("café", "cafe\u0301 au lait"),
        ("cold", "cold. Sentence 2: hot."),
        ("cold", "cold \nSentence 1:"),
        ("cold", "Sentence and 1: cold"),
        ("cold\nInk", "cold\nInput: hot"),
        ("ασ'α", "ΑΣ'Α"),
        ("one hundred five", "one hundred and five"),
        ("cold and wet today", "It is cold. So cold and wet today"),
    ],
)
def test_condition_preserves_score_in_edge_cases(metric, rule, answer, output):
    assert_condition_is_sound(Scorer(metric, rule), Row("", "", (answer,)), output, NEXT_INPUT)


@pytest.mark.parametrize(
    ("metric", "rule", "last_open_prefix", "next_text"),
    [
        ("exact", "standard", " ", "The"),
        ("exact", "standard", " Output: cold.", " It"),
        ("exact", "standard", " cold\n", "\n"),
        ("exact", "standard", " cold\nInput", "s"),
        ("set", "standard", " cold, cold and", " wet"),
        ("f1", "standard", " cold.", " It"),
        ("f1", "standard", " very cold.", " It"),
        ("f1", "standard", " wet. It is wet\n", "So"),
        ("contains", "standard", " It is **cold**", " today"),
        ("choice", "standard", " (B)\n", "Because"),
        ("exact", "published", " ", "The"),
        ("exact", "published", " cold", "."),
        ("set", "published", " cold and", " wet"),
        ("f1", "published", " It is wet", "."),
        ("contains", "published", " It is cold", " today"),
    ],
)
def test_condition_holds_at_expected_token(metric, rule, last_open_prefix, next_text):
    condition = make_condition(metric, "cold", rule, NEXT_INPUT)
    assert not condition.should_stop(last_open_prefix)
    assert condition.should_stop(last_open_prefix + next_text)


@pytest.mark.parametrize(("metric", "rule"), CONDITIONS)
@pytest.mark.parametrize("prefix", ["", "<th", " <think>\nIt is cold. So it is.\n\n"])
def test_condition_ignores_reasoning(metric, rule, prefix):
    assert not make_condition(metric, "cold", rule, NEXT_INPUT).should_stop(prefix)


@pytest.mark.parametrize("rule", SCORING_RULES)
@pytest.mark.parametrize(
    ("metric", "answer", "continuations"),
    [
        ("choice", "(A)", (". The answer is (A)", ". The answer is (B)")),
        ("number", "7", (". The answer is 7", ". The answer is 8")),
        ("rouge-l", "cold", (" cold", " cold" + " wet" * 100)),
    ],
)
@given(prefix=texts.filter(lambda text: "\n" not in text))
def test_condition_is_none_when_any_continuation_can_change_score(
    metric, rule, answer, continuations, prefix
):
    assert make_condition(metric, answer, rule) is None
    row = Row("", "", (answer,), OPTIONS)
    outputs = [ModelOutput((prefix + text).strip(), "complete") for text in continuations]
    assert len({Scorer(metric, rule).score_output(row, output).score for output in outputs}) == 2


@pytest.mark.parametrize(
    ("rule", "name"), [("standard", "d406307098e2"), ("published", "7388cbb0ddf5")]
)
def test_condition_name_matches_release_0_3_0(rule, name):
    assert make_condition("exact", "cold", rule).name == name


def test_condition_name_skips_invalid_entries_of_release_0_3_0():
    assert make_condition("exact", "and so on", "published").name != "832b17d0cd5d"


def test_condition_name_depends_on_options_for_choice():
    two_options = make_condition("choice", "cold", stop_strings=(), options=OPTIONS)
    one_option = make_condition("choice", "cold", stop_strings=(), options=OPTIONS[:1])
    assert two_options.name != one_option.name
