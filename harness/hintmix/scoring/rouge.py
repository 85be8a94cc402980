"""ROUGE-L F-measure without stemming, computed by rouge-score."""

import unicodedata
from functools import cache
from typing import Any

import regex

from hintmix.scoring.text import UNSPACED_LETTER

_TOKEN = regex.compile(rf"{UNSPACED_LETTER}|[\p{{L}}\p{{M}}\p{{N}}--{UNSPACED_LETTER}]+", regex.V1)


class _UnicodeTokenizer:
    """Equals rouge-score's default tokenizer on ASCII, but does not drop non-ASCII letters."""

    def tokenize(self, text: str) -> list[str]:
        return _TOKEN.findall(unicodedata.normalize("NFC", text).lower())


@cache
def _get_rouge_scorer(*, ascii_only: bool) -> Any:
    from rouge_score import rouge_scorer, tokenizers

    # Without an explicit tokenizer, RougeScorer logs through absl, which reconfigures logging.
    tokenizer = tokenizers.DefaultTokenizer() if ascii_only else _UnicodeTokenizer()
    return rouge_scorer.RougeScorer(["rougeL"], tokenizer=tokenizer)


def score_rouge_l(output: str, answer: str) -> float:
    """Return the ROUGE-L F-measure over words in any writing system."""
    return float(_get_rouge_scorer(ascii_only=False).score(answer, output)["rougeL"].fmeasure)


def score_ascii_rouge_l(output: str, answer: str) -> float:
    """Return the ROUGE-L F-measure with rouge-score's default, ASCII-only tokenizer."""
    return float(_get_rouge_scorer(ascii_only=True).score(answer, output)["rougeL"].fmeasure)
