"""The `SearchContext` that runs a method on a model, and counts the method's tokens."""

import json
import random
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain, islice
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hintmix.core.prompt import FRAMINGS, Expert, Framing
from hintmix.core.rendering import build_task_request, render_meta_prompt, render_prompt
from hintmix.core.request import (
    EarlyStopCondition,
    ModelOutput,
    PromptRequest,
    RenderedPrompt,
    SamplingParams,
    parse_sampling_params,
)
from hintmix.core.routing import apply_label_offsets
from hintmix.core.task import Row
from hintmix.core.vectors import Clustering, Embedding, Vectors
from hintmix.embeddings import encoders, kmeans, neighbors
from hintmix.errors import HintmixError, make_unknown_name_error
from hintmix.experiments.framing_selection import FramingSelector
from hintmix.experiments.search_data import SearchData
from hintmix.inference.generation import generate_outputs
from hintmix.inference.journal import Journal
from hintmix.inference.label_scoring import supports_label_scoring
from hintmix.inference.model import Model
from hintmix.methods.context import EvaluationItem
from hintmix.methods.settings import (
    DemoSettings,
    EmbeddingSettings,
    SettingsSection,
    ShortcutSettings,
)
from hintmix.utils.hashing import hash_json


@dataclass
class _ClusteringRecord:
    """A journal entry."""

    library: str
    members: list[list[int]]


class ModelSearchContext:
    """`SearchContext` documents the methods."""

    def __init__(
        self,
        data: SearchData,
        model: Model,
        journal: Journal,
        section_names: Collection[str] | None = None,
    ) -> None:
        """`section_names` are the settings sections that may be read; None allows all."""
        self.train, self.validation = data.train, data.validation
        self.instruction = data.instruction
        self.labels = data.scorer.labels
        self.prompt_template = data.options.settings.layout
        self.token_budget = inf
        self.trace: dict[str, Any] = {}
        self.usage: Counter[str] = Counter()
        """The fields of `TokenUsage`, before any caching."""
        self.kmeans_libraries: set[str] = set()
        self._data, self._model, self._journal = data, model, journal
        self._section_names = section_names
        self._early_stop_conditions: dict[str, EarlyStopCondition | None] = {}

    @cached_property
    def framing_context(self) -> "ModelSearchContext":
        """The context of framing selection, which has its own usage and no budget."""
        return ModelSearchContext(self._data, self._model, self._journal)

    @cached_property
    def framing_selector(self) -> FramingSelector:
        tokenizer = self._model.checkpoint.tokenizer
        return FramingSelector(self.framing_context, self._data.options, tokenizer)

    @property
    def demo_count(self) -> int:
        self.get_settings(DemoSettings)
        return self._data.demo_count

    @property
    def tokens_used(self) -> int:
        return self.usage["prompt_tokens"] + self.usage["output_tokens"]

    def get_settings[T: SettingsSection](self, section_type: type[T]) -> T:
        name, allowed_names = section_type.section, self._section_names
        # Every cell ID covers the shortcuts.
        if allowed_names is None or name in allowed_names or section_type is ShortcutSettings:
            return getattr(self._data.options.settings, name)
        raise HintmixError(
            f"The method depends on the {name}.* settings. Add {section_type.__name__} to its "
            "Method's `settings`, so that changing them makes new cells."
        )

    def get_rng(self, stream_key: str) -> random.Random:
        return random.Random(f"{stream_key} {self._data.seed}")

    def supports_label_scoring(self, framing: Framing) -> bool:
        if any(row.options for row in self.train):
            return False
        prompt = render_prompt(framing, self.prompt_template, "", "", ())
        return supports_label_scoring(self._model, prompt, [aliases[0] for aliases in self.labels])

    async def rank_framings(self, *, with_demos: bool) -> list[Framing]:
        return await self.framing_selector.rank_framings(with_demos=with_demos)

    async def select_framing(self, expert: Expert) -> Framing:
        """Return the best framing for a prompt that, like `expert`, does or does not have demos."""
        return (await self.rank_framings(with_demos=bool(expert.demos)))[0]

    async def score_experts(self, phase: str, items: Sequence[EvaluationItem]) -> list[list[float]]:
        items, stop_early = list(items), self.get_settings(ShortcutSettings).stop_early
        item_outputs = await self.generate_outputs(phase, items, stop_early=stop_early)
        return [
            [self.score_output(*pair) for pair in zip(item.rows, outputs, strict=True)]
            for item, outputs in zip(items, item_outputs, strict=True)
        ]

    async def generate_outputs(
        self, phase: str, items: Sequence[EvaluationItem], *, stop_early: bool = False
    ) -> list[list[ModelOutput]]:
        items = list(items)
        requests = [await self._build_request(item, stop_early=stop_early) for item in items]
        outputs = await generate_outputs(self._model, phase, requests, self._remaining_tokens)
        self.usage.update(count_usage(outputs))
        remaining_outputs = iter(outputs)
        return [list(islice(remaining_outputs, len(item.rows))) for item in items]

    def score_output(self, row: Row, output: ModelOutput) -> float:
        if output.label_logprobs and not output.text:
            output = apply_label_offsets(output, self.labels, [0.0] * len(self.labels))
        return self._data.scorer.score_output(row, output).score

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
        has_chat_template = bool(self._model.checkpoint.tokenizer.chat_template)

        def render_request(_: str, examples: Sequence[Any]) -> RenderedPrompt:
            return render_meta_prompt(render(examples), assistant_prefix, chat=has_chat_template)

        sampling_params = parse_sampling_params(**asdict(sampling_params))
        rng = self.get_rng(f"seeds of {seed_key}")
        requests = [
            PromptRequest(
                render_request,
                examples,
                sampling_params,
                seed=rng.getrandbits(63),
                min_demo_count=1,
            )
            for examples in example_sets
        ]
        outputs = await generate_outputs(self._model, phase, requests, self._remaining_tokens)
        self.usage.update(count_usage(outputs))
        return outputs

    def embed_texts(self, texts: Sequence[str]) -> Embedding:
        return encoders.load_encoder(self.get_settings(EmbeddingSettings).encoder).embed(texts)

    def cluster_embedding(self, embedding: Embedding, cluster_count: int) -> Clustering:
        seed = self.get_rng("k-means").getrandbits(32)
        requested_library = self.get_settings(EmbeddingSettings).kmeans
        # k-means is not deterministic on a GPU, so a resumed run reads its result from the journal.
        key_fields = ["k-means", requested_library, embedding.input_hash, cluster_count, seed]
        key = hash_json(key_fields)[:32]
        if key not in self._journal:
            library = kmeans.select_kmeans_library(requested_library)
            members = kmeans.run_kmeans(embedding.vectors, cluster_count, seed, library)
            self._journal[key] = asdict(_ClusteringRecord(library, members))
        record = self._journal.read(key, _ClusteringRecord)
        all_indices = list(range(len(embedding.vectors)))
        if not all(record.members) or sorted(chain(*record.members)) != all_indices:
            raise self._journal.make_corruption_error(key)
        self.kmeans_libraries.add(record.library)
        return kmeans.build_clustering(embedding.vectors, record.members)

    def find_nearest_neighbors(
        self, queries: Vectors, corpus: Vectors, count: int = 1
    ) -> NDArray[np.intp]:
        return neighbors.find_nearest_neighbors(queries, corpus, count)

    def record_trace(self, key: str, value: Any) -> None:
        # Validate and copy it now: an error while the result is saved would end the entire run.
        try:
            text = json.dumps(
                {key: value}, allow_nan=False, ensure_ascii=False, default=_unwrap_numpy
            )
        except (TypeError, ValueError) as error:
            raise HintmixError(f"The trace value for {key!r} is not valid JSON: {error}") from None
        if key == "version":
            raise HintmixError("The trace key 'version' is reserved for the format version.")
        self.trace |= json.loads(text.encode(errors="replace"))

    @property
    def _remaining_tokens(self) -> float:
        return self.token_budget - self.tokens_used

    async def _build_request(self, item: EvaluationItem, *, stop_early: bool) -> PromptRequest:
        framing = item.framing or await self.select_framing(item.expert)
        if framing not in FRAMINGS:
            raise make_unknown_name_error("framing", str(framing), FRAMINGS)
        uses_drafts = self._model.spec.supports_drafts and not item.scores_labels
        return build_task_request(
            item.expert,
            [row.input for row in item.rows],
            framing,
            self.prompt_template,
            self._data.sampling_params,
            early_stop_conditions=list(map(self._get_early_stop, item.rows)) if stop_early else (),
            scored_labels=self.labels if item.scores_labels else (),
            drafts=self._data.drafts.get_drafts(framing, item.rows) if uses_drafts else (),
        )

    def _get_early_stop(self, row: Row) -> EarlyStopCondition | None:
        if row.id not in self._early_stop_conditions:
            reasoning_tag = self._model.checkpoint.tokenizer.thinking_tags[0]
            self._early_stop_conditions[row.id] = self._data.scorer.make_early_stop_condition(
                row, reasoning_tag, self._data.sampling_params.stop
            )
        return self._early_stop_conditions[row.id]


def _unwrap_numpy(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"it contains a {type(value).__name__}")
    return value.tolist()


def count_usage(outputs: Sequence[ModelOutput]) -> dict[str, int]:
    """Return the fields of `TokenUsage` for `outputs`."""
    return {
        "requests": len(outputs),
        "prompt_tokens": sum(output.prompt_tokens for output in outputs),
        "output_tokens": sum(output.output_tokens for output in outputs),
        "dropped_demos": sum(output.dropped_demo_count for output in outputs),
        "overlong": sum(output.finish_reason == "overlong" for output in outputs),
    }
