"""The `choice` metric: extracts the label or multiple-choice option that an output selects."""

import re
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_uppercase

from hintmix.core.task import LabelAliases
from hintmix.scoring.text import Words, tokenize_words

_OPTION_LETTER = re.compile(r"\(([A-Za-z])\)|([A-Z])")
_ANSWER_MARKER = re.compile(r"\banswer\b[*_ ]*(?:is\b|:|would be\b)", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=\w\w|\w\))[.!]\s|\n")
_TRAILING_NEGATION = re.compile(
    r"(?:\b(?:not|cannot|never|neither|nor)|n['’]t)(?: (?!but\b|so\b)\w+){0,2}[\s*\"'(]*$"
    r"|\bnon[ -]$",
    re.IGNORECASE,
)
_NEGATION_WINDOW_LENGTH = 48
# "No" in "no doubt", "A" in "A cat" and "I" in "I think" are ordinary English, not options.
_NOT_FOLLOWED_BY_WORD = r"(?!['’]\w| +(?!(?:or|and|is|because|since|as|but)\b)[^\W\d])"
_BINARY_LABEL_PAIRS = (
    ("yes", "no"),
    ("true", "false"),
    ("valid", "invalid"),
    ("correct", "incorrect"),
    ("plausible", "implausible"),
    ("positive", "negative"),
    ("entailment", "non-entailment"),
)


def score_choice(
    output: str, answers: Sequence[str], options: tuple[LabelAliases, ...]
) -> float | None:
    """Return 1 if `output` selects a correct option, 0 if another, and None if none or several."""
    options, correct_indices = resolve_options(answers, options)
    selected_index = extract_choice(output, options)
    return None if selected_index is None else float(selected_index in correct_indices)


def resolve_options(
    answers: Sequence[str], options: tuple[LabelAliases, ...]
) -> tuple[tuple[LabelAliases, ...], set[int]]:
    """Return the options, extended by `answers` if they match none, and the correct indices."""
    options = options or _infer_options(answers[0])
    indices = {index for answer in answers if (index := match_option(answer, options)) is not None}
    return (options, indices) if indices else ((*options, tuple(answers)), {len(options)})


def extract_choice(output: str, options: tuple[LabelAliases, ...]) -> int | None:
    """Return the index of the option that `output` selects, or None if it names none or several.

    Tries the first line as an exact match, then the sentence after the last answer marker (such as
    "the answer is"), then the entire output.
    """
    output = output.strip()
    if (option_index := match_option(output.partition("\n")[0], options)) is not None:
        return option_index
    spans = [output]
    if texts_after_markers := _ANSWER_MARKER.split(output)[1:]:
        spans.insert(0, _SENTENCE_END.split(texts_after_markers[-1].lstrip(": \n"), maxsplit=1)[0])
    for span in spans:
        if (option_index := match_option(span, options)) is not None:
            return option_index
        if mentioned_indices := _find_mentioned_options(span, options):
            return mentioned_indices.pop() if len(mentioned_indices) == 1 else None
    return None


def match_option(text: str, options: tuple[LabelAliases, ...]) -> int | None:
    """Return the index of the option that the entire `text` names, or None."""
    indices_by_name, indices_by_words = _build_option_lookups(options)
    return indices_by_name.get(text.strip(), indices_by_words.get(tokenize_words(text)))


def _infer_options(answer: str) -> tuple[LabelAliases, ...]:
    """Infer the options from the correct `answer`, for a caller that passes no options."""
    if _parse_option_letter((answer,)):
        return tuple((f"({letter})",) for letter in ascii_uppercase)
    labels = next((pair for pair in _BINARY_LABEL_PAIRS if answer.casefold() in pair), ())
    return tuple((label,) for label in labels)


def _parse_option_letter(option: LabelAliases) -> str | None:
    match = _OPTION_LETTER.fullmatch(option[0])
    return (match[1] or match[2]).upper() if match else None


@lru_cache(maxsize=4096)
def _build_option_lookups(
    options: tuple[LabelAliases, ...],
) -> tuple[dict[str, int], dict[Words, int | None]]:
    """Return the option indices by exact canonical name, and by the words of any alias."""
    indices_by_words: dict[Words, int | None] = {}
    for option_index, option in enumerate(options):
        aliases = list(option)
        if letter := _parse_option_letter(option):
            aliases += [letter, f"({letter})", f"{letter})"]
            aliases += [f"({letter}) {name}" for name in option[1:]]
        for words in map(tokenize_words, aliases):
            # Options that differ only in case or punctuation match only by their exact name.
            is_ambiguous = indices_by_words.get(words, option_index) != option_index
            indices_by_words[words] = None if is_ambiguous else option_index
    return {option[0]: index for index, option in enumerate(options)}, indices_by_words


def _find_mentioned_options(text: str, options: tuple[LabelAliases, ...]) -> set[int]:
    """Return the indices of the options that occur in `text` at least once without a negation."""
    mentioned_indices = set()
    letter_indices = set()
    # Longer names match first and are then masked, so "not the same" does not also match "same".
    for pattern, option_index, is_letter in _compile_option_patterns(options):
        segments = pattern.split(text)
        is_always_negated = all(
            _TRAILING_NEGATION.search(segment[-_NEGATION_WINDOW_LENGTH:])
            for segment in segments[:-1]
        )
        if not is_always_negated:
            mentioned_indices.add(option_index)
            if is_letter:
                letter_indices.add(option_index)
        text = "\0".join(segments)
    # Letters take precedence: an explanation of "(B)" may use the words of another option.
    return letter_indices or mentioned_indices


@lru_cache(maxsize=4096)
def _compile_option_patterns(
    options: tuple[LabelAliases, ...],
) -> list[tuple[re.Pattern[str], int, bool]]:
    """Return `(pattern, option_index, is_letter)` for the names, longest first, then letters."""
    indexed_names, letter_patterns = [], []
    for option_index, option in enumerate(options):
        letter = _parse_option_letter(option)
        names = option[1:] if letter else option
        indexed_names += [(name, option_index) for name in names if name.strip("\0 ")]
        if letter:
            letter_patterns.append((_compile_letter_pattern(letter), option_index, True))
    indexed_names.sort(key=lambda entry: len(entry[0]), reverse=True)
    name_patterns = [(_compile_name_pattern(name), index, False) for name, index in indexed_names]
    return name_patterns + letter_patterns


@lru_cache
def _compile_letter_pattern(letter: str) -> re.Pattern[str]:
    lookahead = _NOT_FOLLOWED_BY_WORD if letter in "AI" else ""
    explicit_form = rf"(?i:\({letter}\)|\b(?:option|choice) {letter}\b)"
    return re.compile(rf"{explicit_form}|(?<![\w'’-]){letter}(?![\w-]|\.\w){lookahead}")


def _compile_name_pattern(name: str) -> re.Pattern[str]:
    pattern = r"[\s_-]+".join(map(re.escape, re.split(r"(?<=\w)[\s_-]+(?=\w)", name)))
    if name.casefold() == "no":
        pattern = rf"(?:^no(?! one\b)|no{_NOT_FOLLOWED_BY_WORD})"
    return re.compile(rf"(?<![^\W_])(?<!\d[.,]){pattern}(?![^\W_]|[.,]\d)", re.IGNORECASE)
