"""The `rouge-l` metric."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score import rouge_scorer

from hintmix import score

ascii_texts = st.text("abAB12 _-.,'\n", max_size=30)


@pytest.mark.parametrize("text", ["Привет, мир", "สวัสดีครับ", "你好世界", "नमस्ते दुनिया"])
def test_rouge_l_scores_non_ascii_text_only_under_standard_rule(text):
    assert score(text, [text], "rouge-l") == 1
    assert 0 < score(text[:7] if " " in text else text[:2], [text], "rouge-l") < 1
    assert score(text, [text], "rouge-l", scoring="published") == 0


@given(ascii_texts, ascii_texts)
def test_rouge_l_equals_rouge_score_on_ascii(output, answer):
    expected = rouge_scorer.RougeScorer(["rougeL"]).score(answer, output)["rougeL"].fmeasure
    assert score(output, [answer], "rouge-l") == expected
