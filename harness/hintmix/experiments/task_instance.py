"""One model on one seed's split of a task, which the cells of all methods share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hintmix.core.task import Row, Split, Task
from hintmix.data.splits import split_task
from hintmix.experiments.cell_id import describe_setup
from hintmix.experiments.options import CellOptions
from hintmix.experiments.search_data import SearchData, build_search_data
from hintmix.inference.model import Model


@dataclass(frozen=True, eq=False)
class TaskInstance:
    model: Model
    task: Task
    seed: int
    options: CellOptions

    @cached_property
    def search_data(self) -> SearchData:
        train, validation = self._split.train, self._split.validation
        checkpoint = self.model.checkpoint
        return build_search_data(self.task, self.seed, train, validation, self.options, checkpoint)

    @property
    def test_rows(self) -> Sequence[Row]:
        return self._split.test

    @property
    def selects_framing(self) -> bool:
        """Whether the framing is selected on validation rows."""
        return self.options.framing == "auto" and bool(
            self.model.checkpoint.tokenizer.chat_template
        )

    @cached_property
    def setup(self) -> dict[str, Any]:
        """Everything that a result depends on, except the seed and the method."""
        return describe_setup(self.model, self.task, self.options)

    @cached_property
    def _split(self) -> Split:
        return split_task(self.task, self.seed, self.options)
