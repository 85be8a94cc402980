"""A task: labeled rows, and the settings for splitting, prompting and scoring them."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from hintmix.utils.config import StrictModel
from hintmix.utils.hashing import hash_json

LabelAliases = tuple[str, ...]
"""The names of one class or multiple-choice option, canonical name first: `("(B)", "the cat")`."""


def normalize_text(text: str) -> str:
    """Casefold `text` and collapse its whitespace. Splits treat equal results as duplicates."""
    return " ".join(text.casefold().split())


@dataclass(frozen=True, slots=True)
class Row:
    """One labeled example."""

    id: str
    """The row's location in its source, such as `test:17`."""
    input: str
    """The text that the prompt presents to the model."""
    answers: tuple[str, ...]
    """All accepted answers, canonical answer first."""
    options: tuple[LabelAliases, ...] = ()
    """The multiple-choice options that `input` lists. If empty, `Task.labels` applies."""
    rationale: str = ""
    """A step-by-step solution. If present, a demo shows it instead of the answer."""
    group_key: str = ""
    """Rows with the same key, such as a shared passage, go to the same split. Default: `input`."""
    published_answers: tuple[str, ...] = ()
    """The answers that the `published` scoring rule accepts, if they differ from `answers`."""

    @property
    def output(self) -> str:
        """The output that a demo of this row shows: `rationale`, or else the canonical answer."""
        return self.rationale or self.answers[0]


SplitSize = Annotated[int, Field(strict=True, ge=1)] | Annotated[float, Field(gt=0, lt=1)]
"""A row count, or a fraction of all rows."""


class SplitSizes(StrictModel):
    """The size of each split. None selects the Mixture-of-Prompts default; see `split_task`."""

    train: SplitSize | None = None
    validation: SplitSize | None = None
    test: SplitSize | Literal["all"] | None = None


@dataclass(frozen=True)
class Task:
    """A dataset, with its instruction, metric and default split sizes. See `load_task`."""

    name: str
    """The name that identifies the task in results and reports."""
    rows: tuple[Row, ...] = field(repr=False)
    """The source of the train and validation splits, and of the test split without `test_rows`."""
    test_rows: tuple[Row, ...] = field(default=(), repr=False)
    """The predefined test split, if there is one. It is not part of `rows`."""
    instruction: str = ""
    """The initial instruction, which the baseline methods use unchanged. May be empty."""
    metric: Any = None
    """A name, a function or a `Metric`. If None, it is inferred from the non-test rows."""
    labels: tuple[LabelAliases, ...] = ()
    """The classes, if all rows have the same ones."""
    sizes: SplitSizes = field(default_factory=SplitSizes)
    """The default split sizes. The `train`, `validation` and `test` options override them."""
    max_demo_count: int | None = None
    """An upper bound on the default of one demo per ten training rows, for large training sets."""
    max_tokens: int | None = None
    """The output token limit. If None, it is derived from the answers of the non-test rows."""
    multiline: bool = False
    """Whether an output may span lines even if no answer does, as a chain of thought does."""
    reversible: bool = False
    """Whether swapping a row's input and answer gives an equivalent row, as with antonyms."""
    has_published_rule: bool = True
    """Whether the papers define a scoring rule. If not, `published` falls back to `standard`."""
    skipped: tuple[str, ...] = ()
    """The IDs of the source rows that could not be loaded, each with the reason."""
    columns: tuple[str, ...] = ()
    """The names of the input columns of a user's table. Empty for a benchmark."""

    @cached_property
    def duplicate_groups(self) -> list[list[Row]]:
        """`rows` grouped by normalized group key, without the keys that occur in `test_rows`.

        All rows of a group must go to the same split.
        """
        groups = defaultdict(list)
        for row in self.rows:
            groups[normalize_text(row.group_key or row.input)].append(row)
        for row in self.test_rows:
            groups.pop(normalize_text(row.group_key or row.input), None)
        return list(groups.values())

    @cached_property
    def data_hash(self) -> str:
        """A hash of every field of `rows` and `test_rows`."""
        return hash_json(
            [
                (
                    row.id,
                    row.input,
                    row.answers,
                    row.options,
                    row.rationale,
                    row.group_key,
                    row.published_answers,
                )
                for row in self.rows + self.test_rows
            ]
        )


@dataclass(frozen=True)
class Split:
    """The disjoint train, validation and test rows of a task for one seed."""

    train: tuple[Row, ...]
    validation: tuple[Row, ...]
    test: tuple[Row, ...]
