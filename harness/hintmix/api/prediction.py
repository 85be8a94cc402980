"""Adds a prompt's predictions to a file."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hintmix.errors import UsageError
from hintmix.inference.file_prediction import FilePredictor
from hintmix.inference.model import Model, open_model
from hintmix.inference.prediction import WARNING_DESCRIPTIONS
from hintmix.inference.prompt import Prompt, load_prompt
from hintmix.models.presets import is_public_name
from hintmix.utils.config import ensure_list

log = logging.getLogger(__name__)


def predict(
    prompt: Prompt | str | Path,
    file: str | Path,
    model: Model | str | None = None,
    *,
    out: str | Path | None = None,
    input: str | Sequence[str] = (),
    progress: bool = True,
    engine: str = "auto",
    dtype: str = "auto",
    settings: Mapping[str, Any] | None = None,
) -> Counter[str]:
    """Copy a file's rows, adding the columns `prediction` and `prediction_note`.

    Args:
        prompt: A `Prompt`, or the path of a prompt.json.
        file: The table of inputs.
        model: A loaded model, or a name to load. Default: the one the prompt was optimized for.
        out: The output file, whose extension sets the format. The same call then resumes after an
            interruption. Default: standard output.
        input: The input columns, if their names differ from the prompt's `columns`.
        progress: Whether to show progress on standard error.
        engine: As for `load_model`, if `model` is a name.
        dtype: As for `load_model`, if `model` is a name.
        settings: As for `load_model`, if `model` is a name.

    Returns:
        The row count for each `prediction_note`. The key `""` counts rows without a warning.
    """
    prompt = prompt if isinstance(prompt, Prompt) else load_prompt(prompt)
    # Someone else's file must not be able to select a local preset or model directory.
    if not model and not (prompt.model and is_public_name(prompt.model)):
        raise UsageError("This prompt records no preset or hub ID. Name a model with --model.")
    output_path = Path(out) if out else None
    predictor = FilePredictor.create(prompt, Path(file), ensure_list(input), output_path)
    if isinstance(model, Model):
        counts = predictor.write_predictions(model, progress)
    else:
        with open_model(str(model or prompt.model), engine, dtype, settings or {}) as named_model:
            counts = predictor.write_predictions(named_model, progress)
    for warning, description in WARNING_DESCRIPTIONS.items():
        if counts[warning]:
            log.warning("%d inputs %s; their note is %r.", counts[warning], description, warning)
    return counts
