"""One cell of an experiment: a method's search, and then the test of its prompt."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from hintmix.core.prompt import FRAMINGS, PromptMixture
from hintmix.core.rendering import render_meta_prompt, render_prompt
from hintmix.core.request import SamplingParams
from hintmix.embeddings import backends
from hintmix.errors import HintmixError, UsageError
from hintmix.experiments.cell_id import compute_cell_id, describe_method
from hintmix.experiments.search_context import ModelSearchContext, count_usage
from hintmix.experiments.task_instance import TaskInstance
from hintmix.inference.generation import validate_context_length
from hintmix.inference.journal import Journal
from hintmix.inference.prompt import Prompt
from hintmix.inference.prompt_execution import run_prompt
from hintmix.methods.ape import ApeSettings
from hintmix.methods.base import Method
from hintmix.methods.registry import find_method
from hintmix.methods.settings import EmbeddingSettings
from hintmix.models import hub
from hintmix.models.presets import is_public_name
from hintmix.results import provenance
from hintmix.results.evaluation import score_test_outputs
from hintmix.results.schema import CellId, Result, ResultSummary, TokenUsage
from hintmix.utils.hashing import hash_json


@dataclass(frozen=True, eq=False)
class ExperimentCell:
    instance: TaskInstance
    method_name: str

    @cached_property
    def method(self) -> Method:
        return find_method(self.method_name)

    @cached_property
    def section_names(self) -> tuple[str, ...]:
        """The settings sections that its result depends on."""
        names = [section_type.section for section_type in self.method.settings]
        if not self.instance.task.instruction:
            names.append(ApeSettings.section)  # A proposal replaces the missing instruction.
        return tuple(dict.fromkeys(names))

    @cached_property
    def method_settings(self) -> dict[str, Any]:
        settings = self.instance.options.settings
        return describe_method(self.method_name, self.method, settings, self.section_names)

    @cached_property
    def id(self) -> CellId:
        instance = self.instance
        names = instance.model.name, instance.task.name, self.method_name
        return compute_cell_id(*names, instance.seed, instance.setup, self.method_settings)

    def validate(self) -> None:
        """Raise if the framing or the token limits cannot work. It needs no weights."""
        model, options = self.instance.model, self.instance.options
        checkpoint, data = model.checkpoint, self.instance.search_data
        has_chat_template = bool(checkpoint.tokenizer.chat_template)
        if not has_chat_template and options.framing not in ("auto", "completion"):
            raise UsageError(f"{model.name} has no chat template. Use --framing completion.")
        if options.framing == "completion" and checkpoint.tokenizer.thinking:
            raise UsageError(
                f"{model.name} has model.thinking=true, which needs a chat template, and so "
                "cannot use --framing completion."
            )
        subject = f"With {model.name} on {self.instance.task.name},"
        for framing in FRAMINGS if has_chat_template else ("completion",):
            if options.framing in ("auto", framing):
                prompt = render_prompt(framing, options.settings.layout, data.instruction, "", ())
                params = data.sampling_params
                validate_context_length(checkpoint, prompt, params, f"{subject} an answer")
        for name in self.section_names:
            for template, prefix, max_tokens in getattr(options.settings, name).list_meta_prompts():
                prompt = render_meta_prompt(template, prefix, chat=has_chat_template)
                params = SamplingParams(max_tokens)
                validate_context_length(checkpoint, prompt, params, f"{subject} {name}.max_tokens")

    async def run(self, journal: Journal) -> Result:
        """Search for a prompt, and test it."""
        self.validate()  # Planning validates only the first seed, whose answers may be shorter.
        instance, data = self.instance, self.instance.search_data
        context = ModelSearchContext(data, instance.model, journal, self.section_names)
        prompt = await self._build_prompt(await self.method.search(context), context)
        inputs = [row.input for row in instance.test_rows]
        expert_indices, outputs = await run_prompt(instance.model, "testing", prompt, inputs)
        rows, scores = score_test_outputs(data.scorer, instance.test_rows, expert_indices, outputs)
        usage = {
            "search": TokenUsage(**context.usage),
            "test": TokenUsage(**count_usage(outputs)),
            "framing": TokenUsage(**context.framing_context.usage),
        }
        summary = ResultSummary(
            **self.id.model_dump(),
            **scores,
            tokens=usage["search"].tokens + usage["test"].tokens,
            framing=prompt.framing,
            framing_scores=context.framing_selector.scores,
            usage=usage,
            setup=instance.setup,
            settings=self.method_settings,
            provenance=self._describe_provenance(context),
        )
        return Result(summary, prompt, rows, context.trace)

    async def _build_prompt(self, mixture: object, context: ModelSearchContext) -> Prompt:
        if not isinstance(mixture, PromptMixture):
            raise HintmixError(
                f"The method {self.method_name} returned {mixture!r:.80}. Expected a PromptMixture."
            )
        if mixture.router:
            # Only that encoder's weights are in the cell ID, and `load_result` restores only it.
            encoder = context.get_settings(EmbeddingSettings).encoder
            if mixture.router.encoder != encoder:
                raise HintmixError(
                    f"The method {self.method_name} returned a router with the encoder "
                    f"{mixture.router.encoder!r}. Expected embedding.encoder={encoder!r}."
                )
        data, model_source = self.instance.search_data, self.instance.model.source
        return Prompt(
            experts=mixture.experts,
            router=mixture.router,
            framing=mixture.framing or await context.select_framing(mixture.experts[0]),
            label_offsets=mixture.label_offsets,
            layout=context.prompt_template,
            decoding=data.sampling_params,
            metric=data.scorer.metric_name,
            labels=data.scorer.labels,
            model=model_source if is_public_name(model_source) else None,
            columns=self.instance.task.columns,
        )

    def _describe_provenance(self, context: ModelSearchContext) -> dict[str, Any]:
        instance = self.instance
        return {
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "model_revision": hub.get_revision(instance.model.checkpoint.directory),
            "data_hash": instance.task.data_hash,
            "test_hash": hash_json(
                [(row.id, row.input, row.answers) for row in instance.test_rows]
            ),
            "rows": {"train": len(context.train), "validation": len(context.validation)},
            "k_means": ", ".join(sorted(context.kmeans_libraries)) or None,
            "nearest": backends.select_array_library() if self.method.uses_embeddings else None,
            "libraries": provenance.get_library_versions(),
            "hardware": provenance.describe_hardware(),
        }
