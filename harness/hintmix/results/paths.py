"""The layout of a run directory. Journals and submissions name the files in their own ones."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

CELL_PATH_PATTERN = r"^cells(/\w[\w.-]*){3}$"
_PROMPT_FILE_NAME = "prompt.json"
_SUBMISSION_FILE_NAME = "submission.json"


def slugify(name: str) -> str:
    """Return `name` as a safe path component. Different names may give the same one."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", name)[-80:].strip("-.") or "unnamed"


def format_cell_path(model: str, task: str, method: str, seed: int, cell_hash: str) -> str:
    """Return the path of a cell's directory, relative to the run directory."""
    return f"cells/{slugify(model)}/{slugify(task)}/{slugify(method)}-seed{seed}-{cell_hash}"


@dataclass(frozen=True)
class CellPaths:
    """The files of one cell."""

    directory: Path

    @property
    def prompt(self) -> Path:
        return self.directory / _PROMPT_FILE_NAME

    @property
    def result(self) -> Path:
        return self.directory / "result.json"

    @property
    def rows(self) -> Path:
        return self.directory / "rows.jsonl"

    @property
    def search_trace(self) -> Path:
        return self.directory / "search.json"

    @property
    def failure(self) -> Path:
        """It is beside the directory, which exists only for a finished cell."""
        return self.directory.with_name(f"{self.directory.name}.failed.json")


@dataclass(frozen=True)
class RunPaths:
    """The files and subdirectories of a run directory."""

    directory: Path

    @classmethod
    def from_submission(cls, submission_directory: Path) -> "RunPaths":
        """Return the paths of the run that contains the absolute path `submission_directory`."""
        return cls(submission_directory.parents[1])

    @staticmethod
    def get_submission_file(submission_directory: Path) -> Path:
        return submission_directory / _SUBMISSION_FILE_NAME

    def get_cell_paths(self, cell_path: str) -> CellPaths:
        """Return the files of the cell whose `CellId.folder` is `cell_path`."""
        return CellPaths(self.directory / cell_path)

    def get_prompt_backup(self, prompt_hash: str) -> Path:
        return self.directory / f"prompt.{prompt_hash[:8]}.json"

    def get_report(self, extension: str) -> Path:
        """Return the report file with `extension`: `html`, `json` or `txt`."""
        return self.directory / f"report.{extension}"

    def list_cell_prompts(self) -> Iterator[Path]:
        return self.directory.glob(f"cells/*/*/*/{_PROMPT_FILE_NAME}")

    def list_submission_directories(self) -> list[Path]:
        """Return the submission directories, oldest first."""
        return [path.parent for path in sorted(self.submissions.glob(f"*/{_SUBMISSION_FILE_NAME}"))]

    @property
    def prompt(self) -> Path:
        return self.directory / _PROMPT_FILE_NAME

    @property
    def prompt_markdown(self) -> Path:
        return self.directory / "prompt.md"

    @property
    def verdict(self) -> Path:
        return self.directory / "verdict.json"

    @property
    def journals(self) -> Path:
        return self.directory / "journal"

    @property
    def plans(self) -> Path:
        return self.directory / "plans"

    @property
    def transfers(self) -> Path:
        return self.directory / "transfers"

    @property
    def heartbeats(self) -> Path:
        return self.directory / "attempts"

    @property
    def submissions(self) -> Path:
        return self.directory / "submissions"
