"""Computes a cell's ID, from a description of everything that its result depends on.

Finished cells are found by their IDs, so the keys and values that are hashed here must not change
between releases. They are also result.json's `setup` and `settings`.
"""

import json
from collections.abc import Iterable, Mapping, Set
from typing import Any

from pydantic_core import to_jsonable_python

from hintmix.core.task import Task
from hintmix.embeddings import encoders
from hintmix.experiments.options import CellOptions, SearchSettings
from hintmix.experiments.search_data import get_scoring_rule
from hintmix.inference.model import Model
from hintmix.methods.base import Method
from hintmix.results.paths import format_cell_path
from hintmix.results.schema import CellId
from hintmix.scoring.registry import find_metric
from hintmix.utils.hashing import hash_json

# The keys that are hashed even at their default values. Never extend this: a newer key of these
# sections is hashed only at another value, so that adding it leaves finished cells valid.
_ALWAYS_HASHED_KEYS = {
    "shortcuts": "stop_early drop_candidates",
    "layout": "instruction input output hint later_hint",
    "demos": "count",
    "embedding": "encoder kmeans",
    "ape": "candidates demos temperature top_p max_tokens template opening",
    "mop": "alpha min_experts max_experts region_rows repeat_demos",
    "autohint": "iterations errors candidates strategies sizes clusters weights screen_rows "
    "finalists temperature top_p max_tokens hint_template hint_opening example_template "
    "summary_template summary_opening",
    "auto": "budget demo_factor tolerance without also",
}


def compute_cell_id(
    model_name: str,
    task_name: str,
    method_name: str,
    seed: int,
    setup: Mapping[str, Any],
    method_settings: Mapping[str, Any],
) -> CellId:
    """Return the ID for the results of `describe_setup` and `describe_method`."""
    cell_hash = hash_json([model_name, task_name, setup, method_settings])[:12]
    path = format_cell_path(model_name, task_name, method_name, seed, cell_hash)
    return CellId(model=model_name, task=task_name, method=method_name, seed=seed, folder=path)


def describe_setup(model: Model, task: Task, options: CellOptions) -> dict[str, Any]:
    """Return everything that a result depends on, except the seed and the method."""
    return {
        **model.setup,
        "data": task.data_hash,
        "instruction": task.instruction,
        "labels": [list(aliases) for aliases in task.labels],
        "metric": task.metric,
        "metric_source": task.metric and find_metric(task.metric).source_hash,
        "scoring": get_scoring_rule(task, options),
        "train": options.train or task.sizes.train,
        "validation": options.validation or task.sizes.validation,
        "test": options.test or task.sizes.test,
        "reversible": task.reversible,
        **({"split": "by label"} if task.columns else {}),
        "most_demos": task.max_demo_count,
        "max_tokens": options.max_tokens or task.max_tokens,
        "multiline": options.multiline or task.multiline,
        "framing": options.framing,
        "framing_rows": options.settings.framing.rows,
        "shortcuts": _describe_section(options.settings, "shortcuts"),
        "layout": _describe_section(options.settings, "layout"),
    }


def describe_method(
    name: str, method: Method, settings: SearchSettings, section_names: Iterable[str]
) -> dict[str, Any]:
    """Return the values of the named sections, and the method's version and code.

    A built-in method at version 1 has no `method` entry.
    """
    section_names = set(section_names)
    description = {
        section: _describe_section(settings, section)
        for section in type(settings).model_fields
        if section in section_names
    }
    if "embedding" in description:
        description["embedding"]["weights"] = encoders.load_encoder(settings.embedding.encoder).hash
    if method.source_hash:
        identity = {"name": name, "source": method.source_hash}
        description["method"] = {"version": method.version} | identity
    elif method.version != 1:
        description["method"] = {"version": method.version}
    return description


def _describe_section(settings: SearchSettings, name: str) -> dict[str, Any]:
    section = getattr(settings, name)
    if name not in _ALWAYS_HASHED_KEYS:
        return json.loads(json.dumps(section.model_dump(), default=_convert_to_json))
    values = section.model_dump(mode="json")
    changed_values = section.model_dump(mode="json", exclude_defaults=True)
    hashed_keys = {*_ALWAYS_HASHED_KEYS[name].split(), *changed_values}
    return {key: value for key, value in values.items() if key in hashed_keys}


def _convert_to_json(value: Any) -> Any:
    """Sort a set, whose iteration order differs between processes."""
    return sorted(value, key=repr) if isinstance(value, Set) else to_jsonable_python(value)
