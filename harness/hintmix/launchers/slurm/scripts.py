"""Renders the sbatch templates in slurm/, quoting every path and name for sbatch and for bash."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hintmix.errors import UsageError
from hintmix.launchers.slurm.profile import ClusterProfile, JobResources, parse_time_limit
from hintmix.results.paths import RunPaths
from hintmix.utils.resources import get_resource_path

# The locations of data and models. Some sites start jobs with an empty environment.
_FORWARDED_ENV_VARS = (
    "HINTMIX_CACHE",
    "HINTMIX_COMPILE_CACHE",
    "HINTMIX_MIRROR",
    "HF_HOME",
    "HF_HUB_CACHE",
    "XDG_CACHE_HOME",
)
_REPORT_EXTENSIONS = {"json": "json", "table": "txt", "html": "html"}


def render_array_script(
    profile: ClusterProfile,
    resources: JobResources,
    submission_directory: Path,
    job_name: str,
    first_shard_index: int,
    shard_count: int,
) -> str:
    """Return the script of a job array that runs `shard_count` shards from `first_shard_index`."""
    throttle = f"%{profile.max_running}" if profile.max_running else ""
    # Slurm may signal up to a minute early, so cap the warning to leave a short job time to run.
    warning_seconds = max(1, min(profile.warning_seconds, parse_time_limit(resources.time) // 4))
    log_name_pattern = format_shard_log_name(first_shard_index, "%a")
    job_options = {
        "job-name": job_name,
        "array": f"0-{shard_count - 1}{throttle}",
        "output": f"{_escape_filename_pattern(submission_directory)}/{log_name_pattern}",
        "signal": f"B:USR2@{warning_seconds}",
    }
    return _render_script(
        "shards.sbatch",
        profile,
        _build_directives(job_options, resources),
        submission_directory=submission_directory,
        first_shard_index=first_shard_index,
    )


def format_shard_log_name(first_shard_index: int, array_index: int | str) -> str:
    """Return the log file name of a task in the array that starts at `first_shard_index`."""
    return f"shards-{first_shard_index}-{array_index}.log"


def render_report_script(profile: ClusterProfile, submission_directory: Path, job_name: str) -> str:
    """Return the script of the job that writes the run directory's reports."""
    paths = RunPaths.from_submission(submission_directory)
    job_options = {
        "job-name": job_name,
        "output": f"{_escape_filename_pattern(submission_directory)}/report.log",
    }
    return _render_script(
        "report.sbatch",
        profile,
        _build_directives(job_options, profile.resolve_report_resources()),
        run_directory=paths.directory,
        reports={
            name: paths.get_report(extension).name for name, extension in _REPORT_EXTENSIONS.items()
        },
    )


def validate_log_directory(directory: Path) -> None:
    """Raise `UsageError` if sbatch's `--output` cannot express a path under `directory`."""
    if "\\" in str(directory) or not str(directory).isprintable():
        raise UsageError(
            f"Slurm cannot write logs under {str(directory)!r}, which contains a backslash or a "
            "control character. Choose another --out."
        )


def _escape_filename_pattern(directory: Path) -> str:
    validate_log_directory(directory)
    return str(directory).replace("%", "%%")


def _build_directives(job_options: Mapping[str, str], resources: JobResources) -> list[str]:
    options: dict[str, object] = {
        **job_options,
        "partition": resources.partition,
        "account": resources.account,
        "qos": resources.qos,
        "time": resources.time,
    }
    if not resources.has_conflicting_directive("cpus"):
        options["cpus-per-task"] = resources.cpus
    if not resources.has_conflicting_directive("memory"):
        options["mem"] = resources.memory
    if resources.gpus and not resources.has_conflicting_directive("gpus"):
        type_prefix = f"{resources.gpu_type}:" if resources.gpu_type else ""
        options["gres"] = f"gpu:{type_prefix}{resources.gpus}"
    directives = [_format_directive(option, value) for option, value in options.items() if value]
    return [*directives, *resources.directives]


def _format_directive(option: str, value: object) -> str:
    """Quote `value` for sbatch, which splits at spaces and stops at #, but expands nothing."""
    text = str(value)
    if not text.isprintable():
        raise UsageError(f"The profile's {option} contains a control character: {text!r}.")
    if not re.fullmatch(r"[\w@%+=:,./-]+", text):
        text = '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'
    return f"--{option}={text}"


def _render_script(
    template_name: str, profile: ClusterProfile, directives: list[str], **template_variables: Any
) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    jinja_environment = Environment(
        loader=FileSystemLoader(get_resource_path("slurm")),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=StrictUndefined,
    )
    jinja_environment.filters["quote"] = lambda value: shlex.quote(str(value))
    return jinja_environment.get_template(template_name).render(
        directives=directives,
        working_directory=Path.cwd(),
        environment_variables={
            name: os.environ[name] for name in _FORWARDED_ENV_VARS if name in os.environ
        },
        setup_lines=profile.setup,
        python_command=shlex.join(profile.python),
        max_requeues=profile.max_requeues,
        **template_variables,
    )
