"""Loads and validates everything that an experiment needs, before any weights are loaded."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product

from hintmix.core.task import Task
from hintmix.data.loader import load_task
from hintmix.embeddings import encoders, kmeans
from hintmix.engines.spec import GpuAllocation
from hintmix.errors import UsageError
from hintmix.experiments.cell import ExperimentCell
from hintmix.experiments.config import Experiment
from hintmix.experiments.task_instance import TaskInstance
from hintmix.inference.model import Model, open_model
from hintmix.methods.registry import find_method
from hintmix.results.run_directory import RunDirectory
from hintmix.scoring.registry import find_metric
from hintmix.utils.plugins import is_importable_by_workers, is_plugin_name


@dataclass(frozen=True)
class ExperimentPlan:
    experiment: Experiment
    tasks: dict[str, Task]
    models: dict[str, Model]
    """Both are keyed by their source, which is the name or path in the experiment."""
    cells: list[ExperimentCell]
    """Sorted by model, then task, then seed."""

    def record(self, run_directory: RunDirectory) -> None:
        """Record the cells, with their published scores, in `run_directory`."""
        cell_ids = [cell.id for cell in self.cells]
        references = {
            cell_id.folder: score
            for cell_id in cell_ids
            if (score := self.experiment.reference.get(cell_id.task, {}).get(cell_id.method))
        }
        run_directory.record_plan(cell_ids, references)

    def get_model_source(self, cell: ExperimentCell) -> str:
        """Return the key in `models` of the model of `cell`."""
        return next(source for source, model in self.models.items() if model is cell.instance.model)

    def list_unimportable_plugins(self) -> list[str]:
        """Return the names of the user's methods and metrics that a worker could not import."""
        names = [*self.experiment.methods, *(task.metric or "" for task in self.tasks.values())]
        plugin_names = filter(is_plugin_name, dict.fromkeys(names))
        return [name for name in plugin_names if not is_importable_by_workers(name)]


def load_tasks(experiment: Experiment, errors: list[str] | None = None) -> dict[str, Task]:
    """Return the tasks by source. With `errors`, append each `UsageError` instead of raising."""

    def load_source(source: str) -> Task:
        return load_task(
            source,
            instruction=experiment.instruction,
            input=experiment.input,
            output=experiment.output,
            metric=experiment.metric,
            test=experiment.test_file,
            answer_separator=experiment.answer_separator,
        )

    if experiment.test_file and len(experiment.tasks) > 1:
        raise UsageError(
            f"--test-file needs a single data file, but there are {len(experiment.tasks)} tasks."
        )
    tasks = _load_all(load_source, experiment.tasks, errors)
    # A file's task is named without the directory, unless that name is ambiguous.
    name_counts = Counter(task.name for task in tasks.values())
    return {
        source: task if name_counts[task.name] == 1 else replace(task, name=source)
        for source, task in tasks.items()
    }


def make_plan(
    experiment: Experiment,
    *,
    is_preparation: bool = False,
    allocations: Mapping[str, GpuAllocation] | None = None,
    task_names: Mapping[str, str] | None = None,
) -> ExperimentPlan:
    """Download what is missing, and build the cells. One error lists everything that failed.

    Args:
        is_preparation: Require no model, and download the encoder whatever the methods are.
        allocations: By model source, the GPUs of the jobs that the plan is for.
        task_names: By task source, the name to give the task.
    """
    if not experiment.models and not is_preparation:
        raise UsageError("Name a model with --model. See `hintmix list models`.")
    if experiment.metric:
        find_metric(experiment.metric)
    settings = experiment.settings
    if settings.embedding.kmeans == "cuml" and allocations is None and not is_preparation:
        kmeans.select_kmeans_library("cuml")

    def open_source(source: str) -> Model:
        allocation = allocations[source] if allocations else None
        overrides = settings.get_engine_overrides()
        return open_model(source, experiment.engine, experiment.dtype, overrides, allocation)

    errors: list[str] = []
    tasks = load_tasks(experiment, errors)
    models = _load_all(open_source, experiment.models, errors)
    if is_preparation or any(find_method(name).uses_embeddings for name in experiment.methods):
        _load_all(encoders.load_encoder, [settings.embedding.encoder], errors)
    if errors := list(dict.fromkeys(errors)):
        heading = [f"{len(errors)} inputs are missing or invalid:"] if len(errors) > 1 else []
        raise UsageError("\n- ".join(heading + errors))
    for source, name in (task_names or {}).items():
        tasks[source] = replace(tasks[source], name=name)

    cells = []
    for model, task in product(models.values(), tasks.values()):
        instances = [TaskInstance(model, task, seed, experiment) for seed in experiment.seeds]
        task_cells = [ExperimentCell(*pair) for pair in product(instances, experiment.methods)]
        for cell in task_cells[: len(experiment.methods)]:
            cell.validate()
        cells += task_cells
    return ExperimentPlan(experiment, tasks, models, cells)


def _load_all[T](
    load: Callable[[str], T], sources: Iterable[str], errors: list[str] | None
) -> dict[str, T]:
    loaded = {}
    for source in sources:
        try:
            loaded[source] = load(source)
        except UsageError as error:
            if errors is None:
                raise
            errors.append(str(error))
    return loaded
