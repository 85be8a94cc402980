"""The inputs that all methods of one model, task and seed share. They include no test row."""

from collections.abc import Sequence
from dataclasses import dataclass
from heapq import nlargest

from hintmix.core.request import SamplingParams
from hintmix.core.task import Row, Task
from hintmix.data.labels import infer_labels
from hintmix.experiments.options import CellOptions
from hintmix.inference.drafts import DraftCache
from hintmix.models.checkpoint import Checkpoint
from hintmix.scoring.registry import find_metric, infer_metric
from hintmix.scoring.scorer import Scorer

_MIN_ANSWER_TOKENS = 32
_MEASURED_OUTPUT_COUNT = 16


@dataclass(frozen=True)
class SearchData:
    seed: int
    train: Sequence[Row]
    validation: Sequence[Row]
    instruction: str
    scorer: Scorer
    sampling_params: SamplingParams
    """The sampling parameters of the task's answers."""
    demo_count: int
    options: CellOptions
    drafts: DraftCache


def build_search_data(
    task: Task,
    seed: int,
    train: Sequence[Row],
    validation: Sequence[Row],
    options: CellOptions,
    checkpoint: Checkpoint,
) -> SearchData:
    """Infer whatever `task` and `options` leave open, from only `train` and `validation`."""
    rows = [*train, *validation]
    sampling_params = _build_sampling_params(task, rows, options, checkpoint)
    default_demo_count = max(1, len(train) // 10)
    default_demo_count = min(default_demo_count, task.max_demo_count or default_demo_count)
    return SearchData(
        seed=seed,
        train=train,
        validation=validation,
        instruction=task.instruction,
        scorer=_build_scorer(task, rows, options),
        sampling_params=sampling_params,
        demo_count=min(options.settings.demos.count or default_demo_count, len(train)),
        options=options,
        drafts=DraftCache(
            checkpoint.tokenizer, options.settings.layout, sampling_params.max_tokens
        ),
    )


def get_scoring_rule(task: Task, options: CellOptions) -> str:
    """Return the requested scoring rule, or `standard` if `task` has no published one."""
    return options.scoring if task.has_published_rule else "standard"


def _build_scorer(task: Task, rows: Sequence[Row], options: CellOptions) -> Scorer:
    labels = task.labels
    requires_labels = bool(task.metric and find_metric(task.metric).requires_labels)
    has_labels = labels or any(row.options for row in rows)
    if not has_labels and (requires_labels or task.metric is None):
        labels = infer_labels(rows, is_classification=requires_labels)
    return Scorer(
        task.metric or infer_metric(rows, labels), get_scoring_rule(task, options), labels
    )


def _build_sampling_params(
    task: Task, rows: Sequence[Row], options: CellOptions, checkpoint: Checkpoint
) -> SamplingParams:
    outputs = [row.output for row in rows]
    longest_outputs = nlargest(_MEASURED_OUTPUT_COUNT, outputs, key=lambda text: len(text.encode()))
    max_length = max(map(len, checkpoint.tokenizer.encode_raw(longest_outputs)))
    default_max_tokens = max(_MIN_ANSWER_TOKENS, min(2 * max_length, checkpoint.max_model_len // 2))
    is_multiline = options.multiline or task.multiline or any("\n" in text for text in outputs)
    # A multi-line answer ends only where the model starts to generate another input.
    stop = "\n" + (options.settings.layout.input if is_multiline else "")
    return SamplingParams(options.max_tokens or task.max_tokens or default_max_tokens, (stop,))
