"""An experiment's configuration: a grid of models, tasks, methods and seeds, and its TOML file."""

from collections.abc import Iterable, Mapping, Sequence
from glob import glob
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt

from hintmix.data.loader import expand_target
from hintmix.engines.registry import ENGINE_NAMES
from hintmix.errors import UsageError, make_unknown_name_error
from hintmix.experiments.options import (
    CellKeywords,
    CellOptions,
    Settings,
    add_user_sections,
    find_user_sections,
)
from hintmix.methods.registry import MethodArgument, find_method
from hintmix.models.config import DTYPES
from hintmix.results.schema import PublishedScore
from hintmix.scoring.user_metrics import MetricArgument
from hintmix.utils.config import (
    deep_merge,
    ensure_list,
    expand_dotted_keys,
    make_choice_validator,
    read_toml,
)
from hintmix.utils.plugins import get_plugin_name, is_plugin_name
from hintmix.utils.resources import list_toml_resources

DEFAULT_METHODS = ("zero-shot", "few-shot", "mop", "autohint")
_MAX_SEED_COUNT = 1000


def _deduplicate(value: Any) -> Any:
    items = ensure_list(value)
    if not isinstance(items, list | tuple):
        return items
    items = [str(item) if isinstance(item, Path) else item for item in items]
    return [item for index, item in enumerate(items) if item not in items[:index]]


def _expand_seed_count(value: Any) -> Any:
    if not isinstance(value, int):
        return _deduplicate(value)
    if not 1 <= value <= _MAX_SEED_COUNT:
        raise UsageError(f"Expected a number of seeds from 1 to {_MAX_SEED_COUNT}, got {value}.")
    return list(range(value))


def _validate_method_name(name: str) -> str:
    find_method(name)
    return name


_Names = Annotated[tuple[str, ...], BeforeValidator(_deduplicate)]


class Experiment(CellOptions):
    """The field names are the keys of an experiment's file."""

    summary: str = ""
    tasks: Annotated[_Names, Field(min_length=1)]
    models: _Names = ()
    methods: Annotated[
        tuple[Annotated[str, AfterValidator(_validate_method_name)], ...],
        BeforeValidator(_deduplicate),
        Field(min_length=1),
    ] = DEFAULT_METHODS
    seeds: Annotated[
        tuple[NonNegativeInt, ...], BeforeValidator(_expand_seed_count), Field(min_length=1)
    ] = (0,)
    """A list of seeds, or their number."""
    engine: Annotated[str, make_choice_validator("engine", ENGINE_NAMES)] = "auto"
    dtype: Annotated[str, make_choice_validator("dtype", DTYPES)] = "auto"
    instruction: str | None = None
    metric: Annotated[str | None, BeforeValidator(get_plugin_name)] = None
    input: _Names = ()
    output: str | None = None
    answer_separator: str | None = None
    test_file: Annotated[str, BeforeValidator(str)] | None = None
    settings: Settings = Settings()
    reference: dict[str, dict[str, PublishedScore]] = Field({})
    """Published scores, by task and method."""

    @classmethod
    def parse(cls, raw_values: Any, source: str | Path = "") -> Self:
        """Validate `raw_values`, whose `settings` may have the sections of users' methods."""
        if isinstance(raw_values, Mapping) and "methods" in raw_values:
            raw_values = {**raw_values, "methods": get_method_names(raw_values["methods"])}
            extended_type = add_user_sections(cls, _list_user_methods(raw_values))
            if extended_type is not cls:
                return extended_type.parse(raw_values, source)
        return super().parse(raw_values, source)


class ExperimentKeywords(CellKeywords, total=False):
    """`Experiment` as the keywords of `run`, `submit` and `prepare`."""

    summary: str
    """A description of the experiment."""
    models: str | Path | Sequence[str | Path]
    """Presets, Hugging Face IDs or directories."""
    methods: MethodArgument | Sequence[MethodArgument]
    """Built-in methods' names, `module:name`, `Method` objects or search functions."""
    seeds: int | Sequence[int]
    """A list of seeds, or their number."""
    engine: str
    """As for `load_model`."""
    dtype: str
    """As for `load_model`."""
    instruction: str | None
    """As for `load_task`."""
    metric: MetricArgument | None
    """As for `load_task`."""
    input: str | Sequence[str]
    """As for `load_task`."""
    output: str | None
    """As for `load_task`."""
    answer_separator: str | None
    """As for `load_task`."""
    test_file: str | Path | None
    """`load_task`'s `test`."""
    reference: Mapping[str, Mapping[str, Mapping[str, float]]]
    """Published scores, by task and method."""


def get_method_names(methods: Any) -> list[Any]:
    """Return the names of one or several `MethodArgument`s."""
    is_collection = isinstance(methods, Iterable) and not isinstance(methods, str | Mapping)
    return list(map(get_plugin_name, methods if is_collection else [methods]))


def _list_user_methods(raw_values: Mapping[str, Any]) -> list[str]:
    return list(filter(is_plugin_name, get_method_names(raw_values.get("methods", []))))


def list_bundled_experiments() -> dict[str, Path]:
    """Return the file of each bundled experiment, by name."""
    return list_toml_resources("benchmarks", "experiments")


def resolve_experiment(targets: Iterable[str], options: Mapping[str, Any]) -> Experiment:
    """Return the experiment for `targets`, with `options` applied over those of its file."""
    targets = list(targets)
    if not targets:
        raise UsageError("Name a task, suite, data file or experiment. See `hintmix list`.")
    paths = [path for target in targets if (path := _find_experiment_file(target))]
    if paths and len(targets) > 1:
        raise UsageError(
            f"The experiment {paths[0].stem} has its own settings, so it must be the only target."
        )

    overrides = {key: value for key, value in options.items() if value is not None}
    if "methods" in overrides:
        overrides["methods"] = get_method_names(overrides["methods"])
    file_values: dict[str, Any] = {}
    if paths:
        file_values = read_experiment(path := paths[0])
        experiment = Experiment.parse(file_values, path)
        targets = [_resolve_path(path, task) for task in experiment.tasks]
        file_values["models"] = [_resolve_path(path, model) for model in experiment.models]
        file_values["test_file"] = experiment.test_file and _resolve_path(
            path, experiment.test_file
        )
        # `options` may replace the method that one of the file's settings sections belongs to.
        used_sections = find_user_sections(_list_user_methods(file_values | overrides))
        for section in find_user_sections(experiment.methods).keys() - used_sections.keys():
            file_values.get("settings", {}).pop(section, None)
    overrides["tasks"] = [name for target in targets for name in expand_target(target)]
    overrides["settings"] = expand_dotted_keys(options.get("settings"))
    return Experiment.parse(deep_merge(file_values, overrides))


def read_experiment(path: Path) -> dict[str, Any]:
    """Return a file's values, applied over those of the bundled experiment that it `extends`."""
    values, bundled_paths = read_toml(path), list_bundled_experiments()
    if "extends" not in values:
        return values
    if (name := str(values.pop("extends"))) not in bundled_paths:
        error = make_unknown_name_error("experiment", name, bundled_paths)
        raise UsageError(f"{path}: extends: {error}")
    return deep_merge(read_experiment(bundled_paths[name]), values)


def _find_experiment_file(target: str) -> Path | None:
    if target.endswith(".toml"):
        # A suite's `tasks` is a table; an experiment's is a list.
        return None if isinstance(read_toml(Path(target)).get("tasks"), dict) else Path(target)
    return list_bundled_experiments().get(target)


def _resolve_path(experiment_path: Path, name: str) -> str:
    """Return `name` relative to the experiment's file, if it names anything there."""
    path = experiment_path.parent / name
    is_in_suite_file = path.parent.is_file()
    return str(path) if is_in_suite_file or path.exists() or glob(str(path)) else name  # noqa: PTH207
