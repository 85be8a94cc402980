"""The interface through which a method reads its task and sends requests."""

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hintmix.core.prompt import Expert, Framing, PromptTemplate
from hintmix.core.request import ModelOutput, SamplingParams
from hintmix.core.task import LabelAliases, Row
from hintmix.core.vectors import Clustering, Embedding, Vectors
from hintmix.methods.settings import SettingsSection


class EvaluationItem(NamedTuple):
    """An expert, and the rows to run it on."""

    expert: Expert
    """An instruction, hints and demos: `Expert(instruction, hints, demos)`."""
    rows: Sequence[Row]
    """The rows whose inputs it receives."""
    framing: Framing | None = None
    """None is the first of `SearchContext.rank_framings`."""
    scores_labels: bool = False
    """Request the logprob of each of the task's labels, instead of generated text."""


class SearchContext(Protocol):
    """One method's view of one model, task and seed. It holds no test row.

    A method must depend on nothing else, and draw all randomness from `get_rng`, because a run
    resumes by executing the method again with the journal's completions.

    Every `phase` argument is only a progress label, and never affects a result.
    """

    train: Sequence[Row]
    """The training rows, shuffled, so that any prefix is a random sample."""
    validation: Sequence[Row]
    """The validation rows, also shuffled."""
    instruction: str
    """The task's instruction. It may be empty."""
    labels: tuple[LabelAliases, ...]
    """Empty unless the task is classification."""
    prompt_template: PromptTemplate
    """The `layout.*` settings."""
    token_budget: float
    """A call that could take `tokens_used` past this raises `BudgetExceededError` instead.

    It is infinite until the method sets it.
    """

    @property
    def demo_count(self) -> int:
        """The default number of demos in a prompt. The method must declare `DemoSettings`."""

    @property
    def tokens_used(self) -> int:
        """The prompt and output tokens of the method's requests so far, before any caching."""

    def get_settings[T: SettingsSection](self, section_type: type[T]) -> T:
        """Return the values of a section in the method's `settings`."""

    def get_rng(self, stream_key: str) -> random.Random:
        """Return a new generator seeded by `stream_key` and the cell's seed, for any method."""

    def supports_label_scoring(self, framing: Framing) -> bool:
        """Return whether the task, model and engine allow selecting a label by its logprob."""

    async def rank_framings(self, *, with_demos: bool) -> list[Framing]:
        """Return the allowed framings, best first."""

    async def score_experts(self, phase: str, items: Sequence[EvaluationItem]) -> list[list[float]]:
        """Return each item's scores, from 0 to 1, on its rows. Generation may stop early."""

    async def generate_outputs(
        self, phase: str, items: Sequence[EvaluationItem]
    ) -> list[list[ModelOutput]]:
        """Return each item's outputs for its rows, without early stopping."""

    def score_output(self, row: Row, output: ModelOutput) -> float:
        """Return the task's metric for `output`, from 0 to 1."""

    async def generate_proposals(
        self,
        phase: str,
        render: Callable[[Sequence[Any]], str],
        example_sets: Sequence[Sequence[Any]],
        *,
        assistant_prefix: str,
        sampling_params: SamplingParams,
        seed_key: str,
    ) -> list[ModelOutput]:
        """Return a response to the meta-prompt `render(examples)` for each of `example_sets`.

        Each response continues `assistant_prefix`. Each request's sampling seed derives from
        `seed_key` and its index.
        """

    def embed_texts(self, texts: Sequence[str]) -> Embedding:
        """Return unit-length vectors. The method must declare `EmbeddingSettings`."""

    def cluster_embedding(self, embedding: Embedding, cluster_count: int) -> Clustering:
        """Run k-means. Empty clusters are dropped, so there may be fewer than `cluster_count`."""

    def find_nearest_neighbors(
        self, queries: Vectors, corpus: Vectors, count: int = 1
    ) -> NDArray[np.intp]:
        """Return the indices of each query's `count` nearest vectors in `corpus`, nearest first."""

    def record_trace(self, key: str, value: Any) -> None:
        """Store `value`, which must be JSON-serializable, under `key` in the cell's search.json."""
