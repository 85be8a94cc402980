"""The `number` metric: extracts the final numeric answer of an output."""

import re
from fractions import Fraction

_NUMBER = re.compile(
    r"""
    (?P<minus> (?<![\w)]) - )? [$€£]?
    (?P<digits> (?: \d{1,3} (?:,\d{3})+ (?!\d) | \d+ ) (?:\.\d+)? | (?<![\w.]) \.\d+ )
    (?P<exponent> [eE] [-+]? \d{1,3} \b )?
    (?: / (?P<divisor> [1-9]\d* ) (?![\d.]\d) )?
    """,
    re.VERBOSE | re.ASCII,
)
_ANSWER_MARKER = re.compile(
    r"####(?= *-?\$?[\d,.]+ *$)|\\boxed\{|\banswer\b[*_ ]*(?:is\b|:|=)",
    re.IGNORECASE | re.MULTILINE,
)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_SENTENCE_END = re.compile(r"[.!](?:\s|$)|\n|\b(?:because|since)\b")
_MAX_NUMBER_LENGTH = 1000
# Each marker is scanned to the end of its sentence, and a degenerate output may repeat one forever.
_MAX_ANSWER_MARKERS = 100


def extract_final_number(text: str) -> Fraction | None:
    """Return the number after the last answer marker, or else the last number in `text`."""
    text = _LATEX_FRACTION.sub(r"\1/\2", text.replace("−", "-").replace("{,}", ","))
    match = None
    for marker in [*_ANSWER_MARKER.finditer(text)][-_MAX_ANSWER_MARKERS:]:
        sentence = _SENTENCE_END.split(text[marker.end() :].lstrip(), maxsplit=1)[0]
        # In "the answer is 3 + 4 = 7", the answer is 7.
        answer_text = sentence.rpartition("=")[2].lstrip(" :*_$\\([{")
        match = _NUMBER.match(answer_text) or _find_last_number(answer_text) or match
    match = match or _find_last_number(text)
    if not match or len(match[0]) > _MAX_NUMBER_LENGTH:
        return None
    magnitude = Fraction(match["digits"].replace(",", "") + (match["exponent"] or ""))
    return (-magnitude if match["minus"] else magnitude) / int(match["divisor"] or 1)


def _find_last_number(text: str) -> re.Match[str] | None:
    return next(reversed(list(_NUMBER.finditer(text))), None)


def score_number(output: str, answer: str) -> float | None:
    """Return 1 if the final numbers are equal, 0 if not, and None if `output` has no number."""
    prediction = extract_final_number(output)
    return None if prediction is None else float(prediction == extract_final_number(answer))
