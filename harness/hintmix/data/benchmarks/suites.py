"""Parse suite files: TOML files that define each task's data files, format and scoring."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from hintmix.core.task import SplitSizes
from hintmix.data.benchmarks.formats import READERS_BY_FORMAT
from hintmix.errors import UsageError, make_unknown_name_error
from hintmix.utils.config import (
    StrictModel,
    deep_merge,
    ensure_list,
    make_choice_validator,
    read_toml,
)
from hintmix.utils.resources import list_toml_resources

FileRole = Literal["rows", "test", "instructions"]
"""The TOML key that holds the path of one of a task's files."""


class TaskConfig(StrictModel):
    """The configuration of one task in a suite. The field descriptions appear in the manual."""

    format: Annotated[str, make_choice_validator("format", ("table", *READERS_BY_FORMAT))] = Field(
        description="`table` for any file format that is supported for your own data, or one of "
        f"{', '.join(READERS_BY_FORMAT)}."
    )
    repo: str | None = Field(
        None,
        pattern=r"^\w[\w.-]*/\w[\w.-]*$",
        description="`owner/name` on GitHub. If unset, paths are relative to the suite file.",
    )
    commit: str = Field(
        "", pattern=r"^([0-9a-f]{40})?$", description="Full hash of the pinned commit of `repo`."
    )
    file_stem: str = Field(
        "", alias="file", description="Value of `{file}` in paths. Default: the task name."
    )
    rows_path: str = Field(alias="rows", description="Path of the rows to split.")
    test_path: str = Field("", alias="test", description="Path of the published test split.")
    instructions_path: str = Field(
        "", alias="instructions", description="Path of a list of instructions; the first is used."
    )
    sha256: dict[FileRole, str] = Field(
        {}, description="SHA-256 of each file. A missing hash is recorded on the first download."
    )
    instruction: str = Field(
        "", description="The instruction. `{instruction}` expands to the one in the data files."
    )
    input_column: str = Field("", alias="input", description="For `table`: the input column.")
    output_column: str = Field("", alias="output", description="For `table`: the answer column.")
    answer_delimiter: str = Field(
        "",
        alias="answer_after",
        description="For `table`: the text that separates the rationale from the final answer.",
    )
    metric: str | None = Field(
        None, description="Default: `choice` with labels or options, else inferred from the data."
    )
    labels: tuple[
        Annotated[tuple[str, ...], BeforeValidator(ensure_list), Field(min_length=1)], ...
    ] = Field((), description="The class labels, each a name or a list of aliases.")
    sizes: SplitSizes = Field(
        SplitSizes(), description="Row counts or fractions for `train`, `validation` and `test`."
    )
    max_demo_count: int | None = Field(
        None, alias="most_demos", ge=1, description="Upper bound on the default number of demos."
    )
    max_tokens: int | None = Field(None, ge=1, description="Maximum number of tokens in an output.")
    multiline: bool = Field(False, description="Allow an output to span multiple lines.")
    group_key_pattern: re.Pattern[str] | None = Field(
        None,
        alias="passage",
        description="Regular expression searched in each input. Rows with the same first capture "
        "group go to the same split.",
    )
    reversible: bool = Field(
        False, description="Swapping a row's input and answer gives an equivalent row."
    )
    max_decimals: int | None = Field(
        None,
        alias="decimals",
        ge=0,
        le=100,
        description="Also accept a numeric answer zero-padded to at most this many decimals.",
    )
    has_published_rule: bool = Field(True, description="Whether `--scoring published` applies.")

    @field_validator("group_key_pattern")
    @classmethod
    def _require_capture_group(cls, pattern: re.Pattern[str] | None) -> re.Pattern[str] | None:
        if pattern and not pattern.groups:
            raise UsageError(
                f"The pattern {pattern.pattern!r} has no capture group. "
                "Put parentheses around the part that grouped rows have in common."
            )
        return pattern

    @property
    def paths_by_role(self) -> dict[FileRole, str]:
        """The path template of each file, or "" if the task has no such file."""
        return {
            "rows": self.rows_path,
            "test": self.test_path,
            "instructions": self.instructions_path,
        }


class SuiteConfig(StrictModel):
    """The top level of a suite file. `defaults` and `tasks` are validated when a task is loaded."""

    summary: str = ""
    credit: str = ""
    defaults: dict[str, Any] = Field({})
    tasks: dict[str, dict[str, Any]]
    unlisted_task_pattern: re.Pattern[str] | None = Field(None, alias="other_files")
    """A name that is not in `tasks` but matches this pattern is a task configured by `defaults`."""


class SuiteFile:
    """A parsed suite file. The suite's name is the stem of `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.stem
        self.config = SuiteConfig.parse(read_toml(path), path)

    def list_task_names(self) -> list[str]:
        """Return the `SUITE/TASK` name of every task listed in the file."""
        return [f"{self.name}/{task_name}" for task_name in self.config.tasks]

    def get_task_config(self, task_name: str) -> TaskConfig:
        """Merge the suite's defaults with the table of `task_name`, and validate the result.

        `task_name` is a key of `tasks`, the `file` value of a task, or a match of `other_files`.
        """
        raw_config = deep_merge(
            {"file": task_name}, self.config.defaults, self._get_task_overrides(task_name)
        )
        return TaskConfig.parse(raw_config, f"{self.path}: {task_name}")

    def _get_task_overrides(self, task_name: str) -> dict[str, Any]:
        if task_name in self.config.tasks:
            return self.config.tasks[task_name]
        # `file` is not validated yet and may be unhashable, so it cannot be a dict key.
        for overrides in reversed(self.config.tasks.values()):
            if overrides.get("file") == task_name:
                return overrides
        pattern = self.config.unlisted_task_pattern
        if pattern and pattern.fullmatch(task_name):
            return {}
        raise make_unknown_name_error("task", f"{self.name}/{task_name}", self.list_task_names())


@cache
def load_bundled_suites() -> dict[str, SuiteFile]:
    """Return the suites that ship with the package, by name."""
    return {
        name: SuiteFile(path) for name, path in list_toml_resources("benchmarks", "suites").items()
    }
