"""Word-level metrics. They ignore formatting, but no difference that changes the meaning."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import regex

# In writing systems without spaces between words, each character counts as a word.
UNSPACED_LETTER = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"

_WORD = regex.compile(
    rf"""
    \d+ (?:\.\d+)* | (?<![\w.]) \.\d+                    # a number, with its decimal point
    | (?<![\w.)\]-]) - (?![\s-]|$) | (?<=\w) - (?!\S)    # a sign, but not a hyphen or dash
    | {UNSPACED_LETTER}
    | [\p{{L}}\p{{M}}--{UNSPACED_LETTER}]+
    | [^\s\w.,;:!?"“”„«»`\-–—…¿¡。，、！？；：।]   # a symbol, as in C++ or 1/2
    """,
    regex.VERBOSE | regex.V1,
)
_APOSTROPHE = regex.compile(r"['‘’]")
_EMPHASIS = regex.compile(r"(?<![\w*])(\*{1,3})(?=\w)([^*]+)\1(?![\w*])")
_COMMA_GROUPED_NUMBER = regex.compile(r"-?\d{1,3}(,\d{3})+(\.\d+)?\.?")
_AND_IN_NUMBER = regex.compile(r"\b(hundred|thousand|million|billion) and\b")
_LEADING_LABEL = regex.compile(r"[*_]*(output|answer|sentence \d)[*_]*:[*_]*\s*", regex.IGNORECASE)
_FIRST_SENTENCE = regex.compile(r".*?\p{L}{2}[.!](?=\s+\p{Lu})")
_SENTENCE_LABEL = regex.compile(r"\s+Sentence \d")

Words = tuple[str, ...]


@lru_cache(maxsize=1 << 16)
def tokenize_words(text: str) -> Words:
    """Split `text` into casefolded words, numbers and symbols, dropping punctuation."""
    normalized = unicodedata.normalize("NFC", text).casefold().replace("−", "-").strip()
    if _COMMA_GROUPED_NUMBER.fullmatch(normalized):
        normalized = normalized.replace(",", "")
    normalized = _AND_IN_NUMBER.sub(r"\1", _EMPHASIS.sub(r"\2", normalized))
    # An answer such as "?" is all punctuation, and must not equal "!".
    return tuple(_WORD.findall(_APOSTROPHE.sub("", normalized)) or normalized.split())


def extract_answer_spans(output: str, answer: str) -> Iterator[str]:
    """Yield the spans of `output` that may be its answer.

    They are the first line (all lines if `answer` has several), the same text without a leading
    label, and its first sentence.
    """
    stripped = output.strip()
    line = stripped if "\n" in answer.strip() else stripped.partition("\n")[0]
    yield line
    if (unlabeled := remove_label(line)) != line:
        yield unlabeled
    if sentence := extract_first_sentence(unlabeled):
        yield sentence


def remove_label(line: str) -> str:
    """Remove a leading "Output:", "Answer:" or "Sentence N:" from `line`."""
    label = _LEADING_LABEL.match(line)
    return line[label.end() :] if label else line


def extract_first_sentence(line: str) -> str | None:
    """Return the first sentence of `line` if a second one follows it."""
    sentence = _FIRST_SENTENCE.match(line)
    # An output that copies "Sentence 1: ... Sentence 2: ..." selects neither sentence.
    return sentence[0] if sentence and not _SENTENCE_LABEL.match(line, sentence.end()) else None


def make_span_scorer(score_words: Callable[[Words, Words], float]) -> Callable[[str, str], float]:
    """Build a function of `(output, answer)` that maximizes `score_words` over answer spans."""

    # Candidate prompts often produce the same output for a row.
    @lru_cache(maxsize=1 << 16)
    def score_best_span(output: str, answer: str) -> float:
        return max(
            score_words(tokenize_words(span), tokenize_words(answer))
            for span in extract_answer_spans(output, answer)
        )

    return score_best_span


def score_exact_match(predicted: Sequence[str], expected: Sequence[str]) -> float:
    """Return 1 if the word sequences are equal, and 0 otherwise."""
    return float(predicted == expected)


def score_f1(predicted: Sequence[str], expected: Sequence[str]) -> float:
    """Return the F1 of the two word multisets."""
    overlap_count = (Counter(predicted) & Counter(expected)).total()
    return 2 * overlap_count / (len(predicted) + len(expected)) if overlap_count else 0.0


def score_set_match(predicted: Sequence[str], expected: Sequence[str]) -> float:
    """Return 1 if the word sets are equal, and 0 otherwise."""
    # "cat and dog" lists two items, unless "and" is itself an expected word.
    ignored_words = {"and"} - set(expected)
    return float(set(predicted) - ignored_words == set(expected))


def score_contains(predicted: Sequence[str], expected: Sequence[str]) -> float:
    """Return 1 if `expected` is a non-empty contiguous subsequence of `predicted`, else 0."""
    starts = range(len(predicted) - len(expected) + 1) if expected else ()
    return float(any(predicted[start : start + len(expected)] == expected for start in starts))
