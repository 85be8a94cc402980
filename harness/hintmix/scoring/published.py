"""The Instruction Induction papers' scoring, bugs included, to compare with their results."""

import re
import string

from hintmix.scoring.text import score_f1 as score_word_f1

FILLERS = (" and ", "Sentence 1:", "Sentence 2:")
_PUNCTUATION_TABLE = str.maketrans("-", " ", string.punctuation.replace("-", ""))


def remove_fillers(text: str) -> str:
    """Replace each of `FILLERS` in `text` with a space."""
    for filler in FILLERS:
        text = text.replace(filler, " ")
    return text


def normalize_answer(text: str) -> str:
    """Return `text` up to its first newline or period, lowercased and without punctuation."""
    first_sentence = remove_fillers(text).strip().partition("\n")[0].partition(".")[0]
    return first_sentence.lower().translate(_PUNCTUATION_TABLE)


def score_exact_match(output: str, answer: str) -> float:
    """Return 1 if the normalized texts are equal, and 0 otherwise."""
    return float(normalize_answer(output) == normalize_answer(answer))


def score_f1(output: str, answer: str) -> float:
    """Return the F1 over the words of the normalized texts."""
    return score_word_f1(normalize_answer(output).split(), normalize_answer(answer).split())


def score_set_match(output: str, answer: str) -> float:
    """Return 1 if the normalized texts have the same set of words, and 0 otherwise."""
    return float(set(normalize_answer(output).split()) == set(normalize_answer(answer).split()))


def score_contains(output: str, answer: str) -> float:
    """Return 1 if the normalized `answer` occurs in the normalized `output`, and 0 otherwise."""
    return float(bool(find_phrase(normalize_answer(answer), normalize_answer(output))))


def find_phrase(phrase: str, text: str) -> re.Match[str] | None:
    """Return the first occurrence of `phrase` in `text` between word boundaries."""
    return re.search(rf"\b{re.escape(phrase)}\b", text)
