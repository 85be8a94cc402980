"""Conditions under which a prefix of an output fixes the score of every continuation.

Each `make_*_condition` takes a row's accepted answers and options, and returns a predicate on the
prefix, which has no leading whitespace. A false negative costs tokens; a false positive changes a
score. The predicates run once per generated token, so they test the cheapest clause first.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache

from hintmix.core.task import LabelAliases
from hintmix.scoring import choice, published, text

StopCondition = Callable[[str], bool]
ConditionFactory = Callable[[Sequence[str], tuple[LabelAliases, ...]], StopCondition]

_NOT_ALPHANUMERIC = re.compile(r"[^a-z0-9]+")
_LEADING_LABELS = ("", "output", "answer", *(f"sentence{digit}" for digit in ("", *range(10))))
# `text.tokenize_words` drops an "and" that follows one of these.
_LARGE_NUMBER = re.compile("hundred|thousand|illion")
# Words that a metric may drop or that may start a label.
_IGNORABLE_WORDS = ("and", "output", "answer", "sentence")
_WORD_START = re.compile(r"(?<![^ ])[A-Za-z]+")
_SENTENCE_BOUNDARY = re.compile(r"[.!] ")
_FILLER_CHARACTERS = "".join(published.FILLERS)


def make_exact_condition(answers: Sequence[str], _: tuple[LabelAliases, ...]) -> StopCondition:
    """Stop when the prefix diverges from every answer.

    The line can then no longer match, and its first sentence is either complete or too long. A
    complete sentence does not count if "Sentence 2" follows, so that text is not a divergence.
    """
    is_line_complete = _make_line_condition(answers)
    matching_texts = "".join(
        f" {label}{normalized}sentence"
        for normalized in map(_normalize_alphanumeric, answers)
        for label in _LEADING_LABELS
    )

    def should_stop(prefix: str) -> bool:
        normalized = _normalize_alphanumeric(prefix)
        has_diverged = f" {normalized}" not in matching_texts
        return (has_diverged and not _LARGE_NUMBER.search(normalized)) or is_line_complete(prefix)

    return should_stop


def make_set_condition(answers: Sequence[str], _: tuple[LabelAliases, ...]) -> StopCondition:
    """Stop at a word that is in no answer: only a sentence that ended before it can match."""
    is_line_complete, count_extra_words = _make_line_condition(answers), _make_word_counter(answers)
    return lambda prefix: is_line_complete(prefix) or count_extra_words(prefix) > 0


def make_f1_condition(answers: Sequence[str], _: tuple[LabelAliases, ...]) -> StopCondition:
    """Stop when the first sentence scores at least the upper bound of the full line's F1."""
    is_line_complete, count_extra_words = _make_line_condition(answers), _make_word_counter(answers)
    answer_words = [text.tokenize_words(answer) for answer in answers]
    max_word_count = max(map(len, answer_words))

    def should_stop(prefix: str) -> bool:
        if "\n" in prefix:
            return is_line_complete(prefix)
        if not _SENTENCE_BOUNDARY.search(prefix) or "Sentence" in prefix:
            return False
        sentence = text.extract_first_sentence(text.remove_label(prefix))
        if not sentence or not (sentence_f1 := _compute_max_f1(sentence, *answer_words)):
            return False
        # A continuation that completes "Sentence 2" would disqualify the first sentence.
        if "Sentence".startswith(prefix.split()[-1]):
            return False
        upper_bound = 2 * max_word_count / (2 * max_word_count + count_extra_words(prefix))
        return sentence_f1 >= upper_bound

    return should_stop


def make_contains_condition(answers: Sequence[str], _: tuple[LabelAliases, ...]) -> StopCondition:
    """Stop when the completed words contain an answer. A score of 0 is never final mid-line."""
    is_line_complete = _make_line_condition(answers)
    answer_words = list(filter(None, map(text.tokenize_words, answers)))

    def should_stop(prefix: str) -> bool:
        if "\n" in prefix:
            return is_line_complete(prefix)
        completed = prefix.rstrip().rpartition(" ")[0]
        casefolded = completed.casefold()
        candidates = [expected for expected in answer_words if expected[-1] in casefolded]
        if not candidates:
            return False
        # The NUL stands for the rest of the line: some tokenization rules match a full text.
        completed_words = text.tokenize_words(f"{completed} \0")[:-1]
        # An unmatched asterisk may still become emphasis, which `tokenize_words` removes.
        return "*" not in completed_words and any(
            text.score_contains(completed_words, expected) for expected in candidates
        )

    return should_stop


def make_choice_condition(
    answers: Sequence[str], options: tuple[LabelAliases, ...]
) -> StopCondition:
    """Stop after a first line that is exactly an option.

    In any other output, a later "The answer is" overrides all that precedes it.
    """
    all_options, _correct_indices = choice.resolve_options(answers, options)

    def should_stop(prefix: str) -> bool:
        line, newline, _ = prefix.partition("\n")
        return bool(newline) and choice.match_option(line, all_options) is not None

    return should_stop


def make_published_exact_condition(
    answers: Sequence[str], _: tuple[LabelAliases, ...]
) -> StopCondition:
    """Stop at the end of the first sentence, or when the prefix diverges from every answer."""
    expected = [published.normalize_answer(answer) for answer in answers]
    return _make_published_condition(
        lambda normalized: not any(answer.startswith(normalized) for answer in expected)
    )


def make_published_set_condition(
    answers: Sequence[str], _: tuple[LabelAliases, ...]
) -> StopCondition:
    """Stop at the end of the first sentence, or at a word that is in no answer."""
    expected = "".join(
        f" {word}" for answer in answers for word in published.normalize_answer(answer).split()
    )
    return _make_published_condition(
        lambda normalized: any(f" {word}" not in expected for word in normalized.split())
    )


def make_published_contains_condition(
    answers: Sequence[str], _: tuple[LabelAliases, ...]
) -> StopCondition:
    """Stop at the end of the first sentence, or after an occurrence of an answer."""
    expected = [published.normalize_answer(answer) for answer in answers]

    def contains_answer(normalized: str) -> bool:
        matches = (
            published.find_phrase(answer, normalized) for answer in expected if answer in normalized
        )
        return any(match and match.end() < len(normalized) for match in matches)

    return _make_published_condition(contains_answer)


def make_published_f1_condition(
    _answers: Sequence[str], _: tuple[LabelAliases, ...]
) -> StopCondition:
    """Stop at the end of the first sentence. Until then, any further word can change the F1."""
    return _is_published_sentence_complete


def _normalize_alphanumeric(string: str) -> str:
    """Keep ASCII letters and digits. Equal words give equal results, and appending only appends."""
    return _NOT_ALPHANUMERIC.sub("", unicodedata.normalize("NFD", string.casefold()))


def _make_line_condition(answers: Sequence[str]) -> StopCondition:
    """Stop at a newline: the word metrics read only the first line, unless an answer has more."""
    reads_first_line = not any("\n" in answer.strip() for answer in answers)
    return lambda prefix: reads_first_line and "\n" in prefix


def _make_word_counter(answers: Sequence[str]) -> Callable[[str], int]:
    """Build a function that returns a lower bound on a prefix's words that are in no answer."""
    answer_words = [word for answer in answers for word in text.tokenize_words(answer)]
    allowed_words = "".join(
        f" {_normalize_alphanumeric(word)}" for word in (*answer_words, *_IGNORABLE_WORDS)
    )
    return lambda prefix: sum(
        [f" {start.lower()}" not in allowed_words for start in _WORD_START.findall(prefix)]
    )


@lru_cache(maxsize=1 << 14)
def _compute_max_f1(sentence: str, *answer_words: text.Words) -> float:
    return max(text.score_f1(text.tokenize_words(sentence), expected) for expected in answer_words)


def _is_published_sentence_complete(prefix: str) -> bool:
    if "." in prefix:
        return True
    line, newline, _ = prefix.partition("\n")
    # Whitespace that ends the line is kept only if more text follows, which changes the score.
    return bool(newline and published.remove_fillers(line)[-1:].strip())


def _make_published_condition(is_score_fixed: StopCondition) -> StopCondition:
    """Stop at the end of the first sentence, or when `is_score_fixed` holds.

    `is_score_fixed` receives a prefix of the normalized form of every continuation.
    """

    def should_stop(prefix: str) -> bool:
        if _is_published_sentence_complete(prefix):
            return True
        # Trailing characters may become part of a filler. The lowercase of Σ depends on the next.
        stable_prefix = prefix.rstrip(_FILLER_CHARACTERS)
        return "Σ" not in prefix and is_score_fixed(published.normalize_answer(stable_prefix))

    return should_stop
