"""The types of stored results. Their field names are the files' keys, and public attributes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ConfigDict, Field, ValidationError, model_validator

from hintmix.core.prompt import Framing
from hintmix.errors import UsageError
from hintmix.inference.prompt import Prompt
from hintmix.results.paths import CELL_PATH_PATTERN, CellPaths
from hintmix.scoring.scorer import ROW_STATUSES, RowStatus
from hintmix.utils.config import StrictModel, format_validation_error, parse_json


def _require_keys(*keys: str) -> AfterValidator:
    def validate_keys(mapping: dict[str, Any]) -> dict[str, Any]:
        if missing_keys := [key for key in keys if key not in mapping]:
            raise UsageError(f"The key {missing_keys[0]!r} is missing.")
        return mapping

    return AfterValidator(validate_keys)


_Percent = Annotated[float, Field(ge=0, le=100)]
_Count = Annotated[int, Field(ge=0, lt=1 << 63)]
_StatusCounts = Annotated[dict[RowStatus, _Count], _require_keys(*ROW_STATUSES)]


class CellId(StrictModel):
    """Identifies one model, task, method and seed of an experiment."""

    model: str
    task: str
    method: str
    seed: int
    folder: str = Field(pattern=CELL_PATH_PATTERN)
    """Its directory, relative to the run's. It ends in a hash of all that the result depends on."""

    def __str__(self) -> str:
        return f"{self.model}, {self.task}, {self.method}, seed {self.seed}"


class PublishedScore(StrictModel):
    """A paper's score for a task and method, with the paper's model."""

    score: float
    deviation: float | None = None
    balanced_accuracy: float | None = None


class TokenUsage(StrictModel):
    requests: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0
    dropped_demos: int = 0
    """Demos that were dropped to fit the context length, summed over the requests."""
    overlong: int = 0
    """Requests that exceeded the context length even so."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens


class ResultSummary(CellId):
    """The contents of result.json. Scores are from 0 to 100."""

    metric: str
    scoring: str
    score: _Percent
    n: Annotated[int, Field(ge=1)]
    """The number of test rows."""
    tokens: _Count
    """Prompt and output tokens of the method's search and of the test, before any caching."""
    balanced_accuracy: _Percent | None
    exact_match: _Percent | None
    """Recorded for ROUGE-L, which ignores signs and symbols."""
    hollow: dict[str, _Percent]
    """The trivial baselines: copying the input (`echo`), and the majority class (`commonest`)."""
    statuses: _StatusCounts
    overlong_rows: tuple[str, ...]
    framing: Framing
    framing_scores: dict[str, dict[Framing, float]]
    usage: Annotated[dict[str, TokenUsage], _require_keys("search", "test", "framing")]
    setup: dict[str, Any] = Field(repr=False)
    """What cells must have in common to be comparable."""
    settings: dict[str, Any] = Field(repr=False)
    """The settings that the method reads."""
    provenance: dict[str, Any] = Field(repr=False)

    @model_validator(mode="after")
    def _validate_provenance(self) -> Self:
        for key in ("data_hash", "test_hash"):
            if not isinstance(self.provenance.get(key), str):
                raise UsageError(f"provenance.{key} is missing, or is not a string.")
        return self


@dataclass(frozen=True)
class RowResult:
    """A line of rows.jsonl: the output and score for one test row."""

    __pydantic_config__ = ConfigDict(coerce_numbers_to_str=True)

    id: str
    input: str
    answers: Annotated[tuple[str, ...], Field(min_length=1)]
    output: str
    score: Annotated[float, Field(ge=0, le=1)]
    status: RowStatus
    expert: int
    prompt_tokens: _Count
    output_tokens: _Count
    dropped_demos: int
    reasoning: str


@dataclass(frozen=True)
class Result:
    """A finished cell: its prompt, and that prompt's scores on the test rows."""

    summary: ResultSummary
    """The contents of result.json."""
    prompt: Prompt
    """The prompt that was tested."""
    rows: list[RowResult] = field(repr=False)
    """The contents of rows.jsonl."""
    search: dict[str, Any] = field(repr=False)
    """The contents of search.json: the method's candidates and their validation scores."""

    @property
    def score(self) -> float:
        """The test score, from 0 to 100."""
        return self.summary.score


class TransferResult(StrictModel):
    """The test score of one cell's prompt on another model."""

    cell: str
    """That cell's `folder`."""
    model: str
    setup: dict[str, Any] = Field(repr=False)
    score: _Percent
    statuses: _StatusCounts


def read_rows(cell_directory: Path, summary: ResultSummary | None) -> list[RowResult]:
    """Read a cell's rows.jsonl, and validate its length against `summary`, if there is one."""
    path = CellPaths(cell_directory).rows
    try:
        rows = [parse_json(RowResult, line) for line in path.read_bytes().splitlines()]
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except ValidationError as error:
        raise UsageError(f"{path}: {format_validation_error(error)}") from None
    if summary and len(rows) != summary.n:
        raise UsageError(f"{path} has {len(rows)} rows, but its result.json has n={summary.n}.")
    return rows


@dataclass
class Report:
    """The cells of one or more run directories."""

    done: list[tuple[Path, ResultSummary]] = field(default_factory=list)
    """The directory and summary of each finished cell."""
    failed: list[tuple[CellId, str]] = field(default_factory=list)
    """Each failed cell, with its error message."""
    missing: list[CellId] = field(default_factory=list)
    """The cells that were planned, and have neither finished nor failed."""
    references: dict[str, PublishedScore] = field(default_factory=dict)
    """Published scores, by the `folder` of a cell."""
    transfers: list[TransferResult] = field(default_factory=list)
    """The scores of prompts on other models, from `transfer`."""
    rescored_rows: dict[Path, list[RowResult]] = field(default_factory=dict, repr=False)
    """After rescoring, each cell's new rows by its directory. `read_rows` returns them."""

    def read_rows(
        self, cell_directory: Path, summary: ResultSummary | None = None
    ) -> list[RowResult]:
        """Return the test rows of a finished cell.

        Args:
            cell_directory: The cell's directory, from `done`.
            summary: The cell's summary, to validate the number of rows against.
        """
        return self.rescored_rows.get(cell_directory) or read_rows(cell_directory, summary)
