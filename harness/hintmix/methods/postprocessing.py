"""Cleans up a generated instruction or hint."""

import re

from hintmix.core.request import ModelOutput

# A period after a digit may be a decimal point or a list's number, and "e.g." ends no sentence.
_COMPLETE_SENTENCES = re.compile(
    r".*(?:(?<!\d)(?<!\b[a-z]\.[a-z])[.!?]['\"”’)]*(?=\s|$)|(?<=[^\s\d] \d)\.(?=\s)|[。！？])",
    re.DOTALL,
)


def trim_to_complete_sentences(output: ModelOutput) -> str:
    """Return the text of `output`, without a final sentence that was cut off. It may be empty."""
    text = output.text.lstrip(": \n").rstrip()
    # Generation stops at a blank line, which cuts off whatever a final colon introduces.
    if output.finish_reason == "complete" and not text.endswith(":"):
        return text
    match = _COMPLETE_SENTENCES.match(text)
    return match[0] if match else ""
