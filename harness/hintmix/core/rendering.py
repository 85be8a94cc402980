"""Renders an instruction, demos and an input as a prompt, in each of the four framings."""

from collections.abc import Sequence
from functools import partial

from hintmix.core.prompt import Demo, Expert, Framing, PromptTemplate
from hintmix.core.request import (
    Draft,
    EarlyStopCondition,
    Message,
    PromptRequest,
    RenderedPrompt,
    SamplingParams,
)
from hintmix.core.task import LabelAliases
from hintmix.utils.templates import render_template


def render_instruction(expert: Expert, template: PromptTemplate) -> str:
    """Return the instruction of `expert`, followed by its hints."""
    hints = (
        render_template(template.later_hint if index else template.hint, hint=hint)
        for index, hint in enumerate(expert.hints)
    )
    return "\n".join(filter(None, (expert.instruction, *hints)))


def render_demos(demos: Sequence[Demo], template: PromptTemplate) -> str:
    """Return `demos` as input and output lines, with a blank line between demos."""
    return "\n\n".join(
        f"{template.input} {demo.input}\n{template.output} {demo.output}" for demo in demos
    )


def render_prompt(
    framing: Framing, template: PromptTemplate, instruction: str, text: str, demos: Sequence[Demo]
) -> RenderedPrompt:
    """Return the prompt for the input `text`."""
    if framing == "turns":
        messages = [Message("system", instruction)] if instruction else []
        for demo in demos:
            messages += Message("user", demo.input), Message("assistant", demo.output)
        return RenderedPrompt((*messages, Message("user", text)))

    heading = instruction and f"{template.instruction} {instruction}".lstrip()
    parts = heading, render_demos(demos, template), f"{template.input} {text}"
    body = "\n\n".join(filter(None, parts))
    if framing == "prefill":
        return RenderedPrompt((Message("user", body),), template.output)
    full_text = f"{body}\n{template.output}"
    if framing == "chat":
        return RenderedPrompt((Message("user", full_text),))
    return RenderedPrompt((), full_text)


def build_task_request(
    expert: Expert,
    texts: Sequence[str],
    framing: Framing,
    template: PromptTemplate,
    sampling_params: SamplingParams,
    *,
    early_stop_conditions: Sequence[EarlyStopCondition | None] = (),
    scored_labels: Sequence[LabelAliases] = (),
    drafts: Sequence[Draft] = (),
) -> PromptRequest:
    """Return the request that runs `expert` on each of `texts`.

    With `scored_labels`, it requests their logprobs instead of generated text.
    """
    return PromptRequest(
        render=partial(render_prompt, framing, template, render_instruction(expert, template)),
        demos=expert.demos,
        sampling_params=sampling_params,
        texts=texts,
        early_stop_conditions=early_stop_conditions,
        labels=tuple(aliases[0] for aliases in scored_labels),
        drafts=drafts,
    )


def render_meta_prompt(message: str, assistant_prefix: str, *, chat: bool) -> RenderedPrompt:
    """Return a prompt for an instruction or a hint, which continues `assistant_prefix`."""
    if chat:
        return RenderedPrompt((Message("user", message),), assistant_prefix)
    return RenderedPrompt((), f"{message}\n\n{assistant_prefix}")
