"""Properties of all built-in metrics, metric lookup and custom metrics."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.fakes import make_rows
from hintmix import HintmixError, UsageError, score
from hintmix.scoring.registry import METRICS
from hintmix.scoring.scorer import Scorer


@pytest.mark.parametrize("scoring", ["standard", "published"])
@pytest.mark.parametrize(
    ("metric", "output", "answers", "expected"),
    [
        # Two words overlap, of three predicted and four expected.
        ("f1", "they involve oscillations", ["all involve small oscillations"], 4 / 7),
        ("f1", "a b", ["c", "b a"], 1),
        ("set", "lion, cat and frog", ["frog, cat, lion"], 1),
        ("set", "lion, cat", ["frog, cat, lion"], 0),
        ("contains", "A synonym is supposed", ["supposed"], 1),
        ("contains", "presupposed", ["supposed"], 0),
        # The longest common subsequence is "a c": 2 of 3 and 2 of 4.
        ("rouge-l", "a b c", ["a c d e"], 4 / 7),
    ],
)
def test_metric_returns_expected_score_under_both_rules(metric, output, answers, expected, scoring):
    assert score(output, answers, metric, scoring=scoring) == pytest.approx(expected)


@given(st.text(), st.lists(st.text(), min_size=1, max_size=3), st.sampled_from(list(METRICS)))
def test_metric_is_between_0_and_1_for_any_text(output, answers, metric):
    assert 0 <= score(output, answers, metric) <= 1


@given(st.text(min_size=1).map(str.strip).filter(bool))
def test_metric_is_1_when_output_equals_answer(answer):
    for metric in ("exact", "f1", "set", "contains", "choice"):
        assert score(answer, [answer], metric) == 1


def test_custom_metric_is_imported_and_validated(tmp_path):
    (tmp_path / "custom_metrics.py").write_text(
        "def length(output, answers): return len(output) / len(answers[0])\n"
        "def invalid_signature(output): return 1\n"
    )
    assert score("ab", ["abcd"], "custom_metrics:length") == 0.5
    rows = make_rows([("too long", "ab")])
    assert Scorer("custom_metrics:length").score_trivial_baselines(rows) == {"commonest": 100}
    with pytest.raises(HintmixError, match=r"returned 2\.0"):
        score("abcd", ["ab"], "custom_metrics:length")
    for name in ("custom_metrics:invalid_signature", "custom_metrics:missing", "missing:length"):
        with pytest.raises(UsageError, match=f"metric {name!r}"):
            score("a", ["a"], name)


def test_unknown_metric_error_suggests_closest_name():
    with pytest.raises(UsageError, match="Did you mean 'rouge-l'"):
        score("a", ["a"], "rougeL")
