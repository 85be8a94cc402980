"""Converts model outputs to the predictions that `predict` returns."""

from collections.abc import Sequence
from typing import NamedTuple

from hintmix.core.prompt import PromptSpec
from hintmix.core.request import ModelOutput
from hintmix.inference.cached_engine import ServedModel
from hintmix.inference.prompt_execution import run_prompt
from hintmix.scoring.registry import METRICS

WARNING_DESCRIPTIONS = {
    "no input": "are empty, and have an empty prediction",
    "overlong": "exceed the context length, and have an empty prediction",
    "unparsed": "have an output that names none of the labels, or several",
    "truncated": "have an output that was truncated at max_tokens",
    "fewer demos": "had demos dropped to fit the context length",
}
"""Warning descriptions, keyed by `prediction_note` value."""


class Prediction(NamedTuple):
    """The journal of an unfinished file stores the fields in this order."""

    text: str
    warning: str = ""
    """A key of `WARNING_DESCRIPTIONS`, or empty."""


async def predict_texts(
    model: ServedModel, prompt: PromptSpec, texts: Sequence[str]
) -> list[Prediction]:
    """Return the prediction for each of `texts`."""
    _, outputs = await run_prompt(model, "predicting", prompt, texts)
    return [_build_prediction(prompt, output) for output in outputs]


def _build_prediction(prompt: PromptSpec, output: ModelOutput) -> Prediction:
    if output.finish_reason == "overlong":
        return Prediction("", "overlong")
    warning = "fewer demos" if output.dropped_demo_count else ""
    # Only built-in metrics: someone else's prompt.json must not be able to import code.
    metric = METRICS.get(prompt.metric)
    if prompt.labels and metric and metric.extract_label_index:
        label_index = metric.extract_label_index(output.text, prompt.labels)
        if label_index is None:
            return Prediction(output.text, "unparsed")
        return Prediction(prompt.labels[label_index][0], warning)
    return Prediction(output.text, "truncated" if output.finish_reason == "truncated" else warning)
