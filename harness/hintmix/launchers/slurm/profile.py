"""Parses a cluster profile: the resources to request from Slurm, and how jobs start Python."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from hintmix.errors import UsageError, make_unknown_name_error
from hintmix.models.presets import find_preset
from hintmix.utils.config import StrictModel, deep_merge, ensure_list, read_toml
from hintmix.utils.resources import list_toml_resources

# sbatch's forms: minutes, minutes:seconds, hours:minutes:seconds, days-hours[:minutes[:seconds]].
_TIME_LIMIT = re.compile(r"(?:(?P<days>[0-9]{1,9})-)?(?P<clock>[0-9]{1,9}(?::[0-9]{1,9}){0,2})")
# hintmix identifies its jobs, their shards and their logs through these options.
_RESERVED_OPTIONS = ("--array", "--job-name", "--output", "--error", "--signal", "--no-requeue")
_RESERVED_SHORT_OPTIONS = ("-a", "-J", "-o", "-e")
_CONFLICTING_DIRECTIVES = {
    "memory": re.compile("--mem-per-"),
    "gpus": re.compile("--gpus|-G"),
    "cpus": re.compile("--cpus-per-gpu"),
}
"""By profile key, the directives that request the same resource. sbatch rejects the combination."""
_GPU_DIRECTIVE = re.compile(r"--gpu|-G|--\w+-per-gpu")
# GPUs before Ampere, as sites name them: t4, tesla_t4, v100s, v100-32gb, rtx2080ti, volta.
_PRE_AMPERE_GPU = re.compile(
    r"(?<![a-z0-9])(?:tesla|nvidia|geforce)?(?:[gr]tx[_-]?)?"
    r"(?:t4|[pv]100s?|p40|k80|[12]0[678]0(?:ti)?|volta|turing|pascal)(?![a-z0-9])"
    r"|(?<![a-z])(?:quadro[_-]?)?rtx[_-]?[4568]000(?![_-]?ada)|titan[_-]?(?:rtx|v|xp?)(?![a-z0-9])",
    re.IGNORECASE,
)
_GPU_SELECTOR = re.compile(r"--gpus|-G|--gres|--constraint|-C")
_SECRET_ASSIGNMENT = re.compile(
    r"""(\w*(?:TOKEN|API_KEY|SECRET|SECRET_\w*KEY|PASSWORD)(?==)|--token)[= ]["']?[\w-]{8}"""
)


def parse_time_limit(time_limit: str) -> int:
    """Convert a value of sbatch's `--time` to seconds."""
    if not (match := _TIME_LIMIT.fullmatch(time_limit)):
        raise UsageError(
            f"Expected a value of sbatch's --time, such as 04:00:00 or 1-12, got {time_limit!r}."
        )
    fields = list(map(int, match["clock"].split(":")))
    starts_with_hours = match["days"] is not None or len(fields) == 3
    unit_seconds = (3600, 60, 1) if starts_with_hours else (60, 1)
    clock_seconds = sum(field * unit for field, unit in zip(fields, unit_seconds, strict=False))
    return int(match["days"] or 0) * 86_400 + clock_seconds


def _validate_time_limit(time_limit: Any) -> str:
    parse_time_limit(str(time_limit))
    return str(time_limit)


def _validate_directive(directive: str) -> str:
    if not directive.startswith("-") or not directive.isprintable():
        raise UsageError(f"Expected one line such as --constraint=a100, got {directive!r}.")
    option = re.split(r"[= ]", directive)[0]
    if option in _RESERVED_OPTIONS or directive.startswith(_RESERVED_SHORT_OPTIONS):
        raise UsageError(f"{directive!r} sets an option that hintmix reserves. Remove it.")
    if re.match(r"--clusters?\b(?!-)|-M", directive):
        raise UsageError(
            f"{directive!r} would apply to sbatch but not to squeue. Select the cluster with "
            "SLURM_CLUSTERS instead."
        )
    return _validate_no_secret(directive)


def _validate_no_secret(line: str) -> str:
    if match := _SECRET_ASSIGNMENT.search(line):
        raise UsageError(
            f"{match[1]} would be copied into job scripts, which are stored in the run directory. "
            'Export it before you submit, or read it from a file: setup = ["source ~/.secrets"].'
        )
    return line


_ScriptLines = Annotated[
    tuple[Annotated[str, AfterValidator(_validate_no_secret)], ...], BeforeValidator(ensure_list)
]


class JobResources(StrictModel):
    """What one job requests from Slurm. slurm/default.toml documents every key."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    time: Annotated[str, BeforeValidator(_validate_time_limit)] = "04:00:00"
    gpus: NonNegativeInt = 1
    gpu_type: str | None = None
    gpu_memory_gb: PositiveFloat = 80
    cpus: PositiveInt = 8
    memory: Annotated[str, Field(pattern=r"^\d+[KMGT]$")] | None = None
    directives: Annotated[
        tuple[Annotated[str, AfterValidator(_validate_directive)], ...],
        BeforeValidator(ensure_list),
    ] = ()

    @property
    def supports_bfloat16(self) -> bool:
        """False if `gpu_type`, or else a directive or the partition, names a GPU before Ampere."""
        directives = [line for line in self.directives if _GPU_SELECTOR.match(line)]
        names = [self.gpu_type] if self.gpu_type else [*directives, self.partition or ""]
        return not any(map(_PRE_AMPERE_GPU.search, names))

    def has_conflicting_directive(self, key: str) -> bool:
        """Return whether a directive requests the resource `key`: `memory`, `gpus` or `cpus`."""
        return any(map(_CONFLICTING_DIRECTIVES[key].match, self.directives))


class ClusterProfile(JobResources):
    """A site's default resources and job settings. slurm/default.toml documents every key."""

    shards: PositiveInt = 8
    max_running: PositiveInt | None = None
    max_array_size: PositiveInt | None = None
    max_requeues: NonNegativeInt = 5
    warning_seconds: PositiveInt = 120
    setup: _ScriptLines = ()
    python: Annotated[_ScriptLines, Field(min_length=1)] = (sys.executable,)
    models: dict[str, JobResources] = Field({})
    report: JobResources = JobResources()

    def resolve_model_resources(self, model_source: str) -> JobResources:
        """Return the site's resources, overridden by the model's `[models]` section."""
        return self._apply_overrides(self.get_model_section(model_source))

    def get_model_section(self, model_source: str) -> JobResources:
        """Return the model's `[models]` section, or an empty one.

        The section's key and `model_source` may each be the preset name or the model id.
        """
        matching_sections = (
            section
            for key, section in self.models.items()
            if _resolve_model_id(key) == _resolve_model_id(model_source)
        )
        return self.models.get(model_source) or next(matching_sections, JobResources())

    def list_unused_model_sections(self, model_sources: Iterable[str]) -> list[str]:
        """Return the keys of the `[models]` sections that match none of `model_sources`."""
        model_ids = set(map(_resolve_model_id, model_sources))
        return [key for key in self.models if _resolve_model_id(key) not in model_ids]

    def resolve_report_resources(self) -> JobResources:
        """Return the resources of the report job: minimal ones, overridden by `[report]`."""
        directives = tuple(line for line in self.directives if not _GPU_DIRECTIVE.match(line))
        cpu_profile = self.model_copy(update={"directives": directives})
        return cpu_profile._apply_overrides(
            self.report, gpus=0, cpus=1, time="00:15:00", memory="2G"
        )

    def _apply_overrides(self, overrides: JobResources, **defaults: Any) -> JobResources:
        """Merge the site's resources, `defaults` and `overrides`, in ascending precedence."""
        conflict_patterns = [
            pattern
            for key, pattern in _CONFLICTING_DIRECTIVES.items()
            if key in overrides.model_fields_set
        ]
        site_directives = [
            directive
            for directive in self.directives
            if not any(pattern.match(directive) for pattern in conflict_patterns)
        ]
        return JobResources.parse(
            deep_merge(
                self.model_dump(include=set(JobResources.model_fields)),
                defaults,
                overrides.model_dump(exclude_unset=True),
                # If an option occurs twice, sbatch uses the later value.
                {"directives": (*site_directives, *overrides.directives)},
            )
        )


def _resolve_model_id(model_source: str) -> str:
    _, preset = find_preset(model_source, {})
    return os.path.normpath(preset.id).lower()


def load_profile(name_or_path: str | Path) -> ClusterProfile:
    """Load a cluster profile from a TOML file, or a bundled profile by its name."""
    path = Path(name_or_path)
    if path.suffix != ".toml" and not path.is_file():
        name, bundled_paths = str(name_or_path), list_toml_resources("slurm")
        if name not in bundled_paths:
            raise make_unknown_name_error("cluster profile", name, bundled_paths)
        path = bundled_paths[name]
    return ClusterProfile.parse(read_toml(path), path)
