"""Adapts a cluster profile's resources to each model of an experiment, and validates them."""

import logging
from collections.abc import Mapping
from importlib.util import find_spec

from hintmix.engines.registry import get_engine_type, get_required_package, uses_local_gpu
from hintmix.engines.spec import GpuAllocation
from hintmix.errors import UsageError
from hintmix.experiments.config import Experiment
from hintmix.experiments.plan import ExperimentPlan, make_plan
from hintmix.inference.model import Model
from hintmix.launchers.gpu_sizing import count_required_gpus, estimate_weight_bytes
from hintmix.launchers.slurm.profile import ClusterProfile, JobResources
from hintmix.models.presets import find_preset

log = logging.getLogger(__name__)

# Weights above this fraction of the GPUs' memory leave too little for the engine to start.
_MAX_LOADABLE_FRACTION = 0.85
_BYTES_PER_GB = 1 << 30


def make_cluster_plan(
    experiment: Experiment, profile: ClusterProfile
) -> tuple[ExperimentPlan, dict[str, JobResources]]:
    """Plan `experiment` for the profile's nodes. Also return the resources by model source."""
    resources_by_model = {
        model_source: _resolve_resources(experiment, profile, model_source)
        for model_source in experiment.models
    }
    _validate_libraries(experiment, profile, resources_by_model)
    allocations = {
        model_source: GpuAllocation(resources.gpus, resources.supports_bfloat16)
        for model_source, resources in resources_by_model.items()
    }
    supports_bfloat16 = all(allocation.supports_bfloat16 for allocation in allocations.values())
    if experiment.dtype == "auto" and not supports_bfloat16:
        log.warning(
            "The cluster profile names a GPU without bfloat16, so --dtype auto avoids bfloat16. "
            "If the jobs get a newer GPU, set gpu_type or pass --dtype bfloat16."
        )
    plan = make_plan(experiment, allocations=allocations)
    return plan, {
        source: _fit_gpus_to_weights(plan.models[source], profile, source, resources)
        for source, resources in resources_by_model.items()
    }


def _resolve_resources(
    experiment: Experiment, profile: ClusterProfile, model_source: str
) -> JobResources:
    """Apply the GPU count that the engine or the settings imply. The model is not open yet."""
    _, preset = find_preset(model_source, experiment.settings.get_engine_overrides())
    resources = profile.resolve_model_resources(model_source)
    if not uses_local_gpu(experiment.engine):
        return resources.model_copy(update={"gpus": 0})
    if resources.gpus and (requested_count := preset.get_requested_gpu_count()):
        return resources.model_copy(update={"gpus": requested_count})
    return resources


def _fit_gpus_to_weights(
    model: Model, profile: ClusterProfile, model_source: str, resources: JobResources
) -> JobResources:
    """Increase the site-wide GPU count for a model whose weights would not load."""
    preset = model.spec.preset
    if not resources.gpus or get_engine_type(model.spec).reduces_weight_memory(preset):
        return resources
    weight_bytes = estimate_weight_bytes(model)
    gpu_memory_bytes = resources.gpu_memory_gb * _BYTES_PER_GB
    if weight_bytes <= _MAX_LOADABLE_FRACTION * resources.gpus * gpu_memory_bytes:
        return resources
    is_count_fixed = (
        preset.get_requested_gpu_count() is not None
        or "gpus" in profile.get_model_section(model_source).model_fields_set
        or resources.has_conflicting_directive("gpus")
    )
    gpu_count = count_required_gpus(model, gpu_memory_bytes)
    log.warning(
        "%s has %.0f GB of weights, too much for gpus=%d with gpu_memory_gb=%g. %s gpus=%d.",
        model_source,
        weight_bytes / _BYTES_PER_GB,
        resources.gpus,
        resources.gpu_memory_gb,
        "It may need" if is_count_fixed else "Requesting",
        gpu_count,
    )
    return resources if is_count_fixed else resources.model_copy(update={"gpus": gpu_count})


def _validate_libraries(
    experiment: Experiment, profile: ClusterProfile, resources_by_model: Mapping[str, JobResources]
) -> None:
    """Raise now for a library that would otherwise fail only after hours in the queue."""
    requires_cuml = experiment.settings.embedding.kmeans == "cuml"
    if requires_cuml and not all(resources.gpus for resources in resources_by_model.values()):
        raise UsageError(
            "embedding.kmeans=cuml needs a GPU, but a job would have gpus=0. Request a GPU in the "
            "cluster profile, or set embedding.kmeans=sklearn."
        )
    # Jobs that start another Python, as in a container, may have packages that this one lacks.
    if "python" in profile.model_fields_set:
        return
    for package in (get_required_package(experiment.engine), "cuml" if requires_cuml else None):
        if package and not find_spec(package):
            raise UsageError(f"{package} is not installed. Install hintmix's `gpu` extra.")
