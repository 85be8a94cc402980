"""Estimates an experiment's requests, tokens and prompt lengths, with only the tokenizer."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

from hintmix.core.prompt import FRAMINGS, Framing, make_demos
from hintmix.core.rendering import render_demos, render_prompt
from hintmix.core.request import RenderedPrompt
from hintmix.core.task import Row
from hintmix.data.splits import split_task
from hintmix.errors import UsageError
from hintmix.experiments.cell import ExperimentCell
from hintmix.experiments.plan import ExperimentPlan
from hintmix.experiments.task_instance import TaskInstance
from hintmix.inference.generation import get_max_prompt_tokens
from hintmix.methods.base import Method
from hintmix.methods.costs import StageEstimate, WorkloadSize, estimate_scoring_stage
from hintmix.methods.registry import find_method

_MEASURED_ROW_COUNT = 24


@dataclass(frozen=True)
class CostEstimate:
    """For one model and task. Sizes are those of the first seed; costs cover every cell."""

    task: str
    """The task's name."""
    train: int
    """The number of training rows."""
    validation: int
    """The number of validation rows."""
    test: int
    """The number of test rows."""
    model: str | None = None
    """The model's name. Without a model, the fields below are empty."""
    model_description: str = ""
    """Its context length, and whether it has a chat template and reasons."""
    longest_prompt: int = 0
    """In tokens: the longest test input, after as many demos as the methods use."""
    drops_demos: bool = False
    """Whether that prompt exceeds the context length."""
    overlong_rows: int = 0
    """The number of test rows that exceed the context length even without demos."""
    requests: int = 0
    """The number of requests, before any caching."""
    tokens: int = 0
    """Their prompt and output tokens."""
    computed_tokens: int = 0
    """The tokens that remain when shared prefixes and repeated requests are computed once."""


def estimate_costs(plan: ExperimentPlan) -> list[CostEstimate]:
    """Return an estimate for each model and task or, if `plan` has no model, each task's sizes."""
    experiment = plan.experiment
    if not plan.cells:
        splits = (split_task(task, experiment.seeds[0], experiment) for task in plan.tasks.values())
        return [
            CostEstimate(task.name, len(split.train), len(split.validation), len(split.test))
            for task, split in zip(plan.tasks.values(), splits, strict=True)
        ]
    methods = list(map(find_method, experiment.methods))
    return [
        _estimate_task_cost(next(cells).instance, methods, len(experiment.seeds))
        for _, cells in groupby(plan.cells, key=lambda cell: (cell.id.model, cell.id.task))
    ]


def list_context_warnings(estimates: Sequence[CostEstimate]) -> Iterator[str]:
    """Yield a warning for each estimate whose prompts exceed the context length."""
    for estimate in estimates:
        if estimate.overlong_rows:
            yield (
                f"{estimate.model}: {estimate.overlong_rows} test rows of {estimate.task} exceed "
                "the context length. If the model allows, increase model.context."
            )
        elif estimate.drops_demos:
            yield (
                f"{estimate.model}: some demos of {estimate.task} will be dropped to fit the "
                "context length."
            )


def estimate_stages_by_instance(
    cells: Sequence[ExperimentCell],
) -> dict[TaskInstance, list[StageEstimate]]:
    """Return the stages of all `cells` of each task instance, with its framing selection."""
    methods_by_instance = defaultdict(list)
    for cell in cells:
        methods_by_instance[cell.instance].append(cell.method)
    # The seeds of a task have similar sizes, so only the first is measured.
    sizes: dict[tuple[int, int], WorkloadSize] = {}
    stages = {}
    for instance, methods in methods_by_instance.items():
        if (key := (id(instance.model), id(instance.task))) not in sizes:
            sizes[key] = _measure_workload(instance)
        stages[instance] = _estimate_stages(instance, sizes[key], methods)
    return stages


def estimate_request_counts(cells: Sequence[ExperimentCell]) -> dict[ExperimentCell, float]:
    """Divide each task instance's distinct requests equally among its `cells`."""
    cell_counts = Counter(cell.instance for cell in cells)
    request_counts = {
        instance: sum(stage.request_count for stage in _deduplicate_stages(stages))
        for instance, stages in estimate_stages_by_instance(cells).items()
    }
    return {cell: request_counts[cell.instance] / cell_counts[cell.instance] for cell in cells}


def count_computed_tokens(stages: Sequence[StageEstimate]) -> float:
    """Return the tokens of `stages`, counting each prefix and each shared stage once."""
    return sum(
        stage.prompt_count * stage.prefix_length + stage.request_count * stage.suffix_length
        for stage in _deduplicate_stages(stages)
    )


def get_longest_framing(instance: TaskInstance) -> Framing:
    """Return the user's framing or, for `auto`, the possible one that uses the most tokens."""
    if instance.options.framing != "auto":
        return instance.options.framing
    return "turns" if instance.selects_framing else "completion"


def _measure_workload(instance: TaskInstance) -> WorkloadSize:
    data, settings = instance.search_data, instance.options.settings
    demos = make_demos(data.train[:_MEASURED_ROW_COUNT])
    instruction_ids, *row_ids = instance.model.checkpoint.tokenizer.encode_raw(
        [data.instruction, *(render_demos([demo], settings.layout) + "\n\n" for demo in demos)]
    )
    return WorkloadSize(
        train_count=len(data.train),
        validation_count=len(data.validation),
        test_count=len(instance.test_rows),
        demo_count=data.demo_count,
        instruction_length=len(instruction_ids),
        row_length=fmean(map(len, row_ids)),
        settings=settings,
    )


def _estimate_stages(
    instance: TaskInstance, size: WorkloadSize, methods: Sequence[Method]
) -> list[StageEstimate]:
    stages = []
    for method in methods:
        method_stages = list(method.estimate_cost(size))
        if not all(isinstance(stage, StageEstimate) for stage in method_stages):
            raise UsageError(
                f"The estimate_cost of the method {method.summary!r} must return a list of stages."
            )
        stages += method_stages
    if instance.selects_framing:
        row_count = min(instance.options.settings.framing.rows, size.validation_count)
        for demo_count in (0, size.demo_count):
            stages.append(estimate_scoring_stage(size, len(FRAMINGS), row_count, demo_count))
    return stages


def _deduplicate_stages(stages: Sequence[StageEstimate]) -> list[StageEstimate]:
    by_key = {stage.deduplication_key or index: stage for index, stage in enumerate(stages)}
    return list(by_key.values())


def _estimate_task_cost(
    instance: TaskInstance, methods: Sequence[Method], seed_count: int
) -> CostEstimate:
    data, checkpoint = instance.search_data, instance.model.checkpoint
    tokenizer, framing = checkpoint.tokenizer, get_longest_framing(instance)
    stages = _estimate_stages(instance, _measure_workload(instance), methods)

    def render_input(text: str, demo_rows: Sequence[Row] = ()) -> RenderedPrompt:
        template = instance.options.settings.layout
        return render_prompt(framing, template, data.instruction, text, make_demos(demo_rows))

    max_length = get_max_prompt_tokens(checkpoint, render_input(""), data.sampling_params)
    inputs = sorted((row.input for row in instance.test_rows), key=lambda text: -len(text.encode()))
    # A token has at least one byte, so shorter inputs fit and need no tokenization.
    max_input_length = max_length - tokenizer.count_tokens(render_input(""))
    long_prompts = [render_input(text) for text in inputs if len(text.encode()) >= max_input_length]
    uses_demos = any(method.uses_demos for method in methods)
    longest_prompt = render_input(inputs[0], data.train[: data.demo_count] if uses_demos else ())
    [longest_ids] = tokenizer.encode([longest_prompt])
    properties = [
        f"context of {checkpoint.max_model_len:,} tokens",
        "chat template" if tokenizer.chat_template else "no chat template",
    ]
    if tokenizer.starts_with_reasoning(longest_prompt):
        properties.append("reasons first, which the estimate excludes")
    token_count = sum(s.request_count * (s.prefix_length + s.suffix_length) for s in stages)
    return CostEstimate(
        task=instance.task.name,
        train=len(data.train),
        validation=len(data.validation),
        test=len(inputs),
        model=instance.model.name,
        model_description=", ".join(properties),
        longest_prompt=len(longest_ids),
        drops_demos=uses_demos and len(longest_ids) > max_length,
        overlong_rows=sum(len(ids) > max_length for ids in tokenizer.encode(long_prompts)),
        requests=round(seed_count * sum(stage.request_count for stage in stages)),
        tokens=round(seed_count * token_count),
        computed_tokens=round(seed_count * count_computed_tokens(stages)),
    )
