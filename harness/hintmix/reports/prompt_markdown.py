"""Rendering of prompt.md: an optimized prompt, its test score and its usage instructions."""

import re
from collections.abc import Iterator
from dataclasses import replace

from hintmix.core.prompt import CentroidRouter, Expert, NeighborRouter
from hintmix.core.rendering import render_demos, render_instruction, render_prompt
from hintmix.inference.prompt import Prompt
from hintmix.reports.baseline_comparison import OptimizationResult

_MAX_DISPLAYED_POOL_DEMOS = 5
_USAGE_BY_FRAMING = {
    "completion": "Send it as raw text to a completions endpoint, with no chat template.",
    "chat": "Send it as one user message.",
    "prefill": "The last message prefills the assistant's turn, and the model must continue it.",
    "turns": "Send these messages unchanged.",
}


def render_prompt_markdown(result: OptimizationResult) -> str:
    """Render the content of prompt.md for `result`."""
    blocks = [
        *_render_summary(result),
        *_render_usage(result.prompt),
        *_render_experts(result.prompt),
    ]
    return "\n\n".join(blocks) + "\n"


def format_code_block(text: str) -> str:
    """Wrap `text` in a code fence that it cannot close, so its Markdown and HTML stay literal."""
    max_backtick_count = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, max_backtick_count + 1)
    return f"{fence}text\n{text}\n{fence}"


def _render_summary(result: OptimizationResult) -> Iterator[str]:
    summary = result.summary
    fields = {
        "Task": summary.task,
        "Model": result.prompt.model,
        "Method": summary.method,
        "Test score": f"{summary.score:.1f} ({summary.metric}, on {summary.n} held-out rows)",
    }
    lines = [f"{name}: {value}" for name, value in fields.items() if value]
    yield "# Optimized prompt"
    yield format_code_block("\n".join(lines))
    if result.verdict:
        yield result.verdict.advice


def _render_usage(prompt: Prompt) -> Iterator[str]:
    yield "## Usage"
    yield (
        "`hintmix predict prompt.json FILE` labels a file. For another client, "
        '`hintmix.load_prompt("prompt.json").messages(text)` returns the messages for one input. '
        f"{_USAGE_BY_FRAMING[prompt.framing]} Use greedy decoding, at most "
        f"{prompt.decoding.max_tokens} output tokens, and these stop sequences:"
    )
    yield format_code_block(", ".join(map(repr, prompt.decoding.stop)))
    if prompt.label_offsets:
        yield (
            "The test score was measured by selecting the label with the highest sum of its "
            "logprob and the offset below. `predict` does the same; a client that only generates "
            "text may score lower."
        )
        label_offsets = zip(prompt.labels, prompt.label_offsets, strict=True)
        yield format_code_block(
            "\n".join(f"{offset:+.2f}  {aliases[0]}" for aliases, offset in label_offsets)
        )


def _render_experts(prompt: Prompt) -> Iterator[str]:
    router, first_expert = prompt.router, prompt.experts[0]
    if isinstance(router, NeighborRouter):
        demo_pool = router.get_demo_pool(first_expert)
        yield "## Prompt text"
        yield (
            f"After any fixed demos below, each input gets its {router.count} nearest neighbors "
            f"from a pool of {len(demo_pool):,} demos."
        )
        shared_demos = first_expert.demos[: router.shared]
        yield _render_expert(prompt, replace(first_expert, demos=shared_demos))
        yield "The pool starts with:"
        yield format_code_block(render_demos(demo_pool[:_MAX_DISPLAYED_POOL_DEMOS], prompt.layout))
    elif isinstance(router, CentroidRouter):
        yield "Each input is routed to the expert whose centroid is nearest to its embedding."
        for expert_number, expert in enumerate(prompt.experts, 1):
            yield f"## Expert {expert_number}"
            yield _render_expert(prompt, expert)
    else:
        yield "## Prompt text"
        yield _render_expert(prompt, first_expert)


def _render_expert(prompt: Prompt, expert: Expert) -> str:
    instruction = render_instruction(expert, prompt.layout)
    rendered = render_prompt(prompt.framing, prompt.layout, instruction, "{input}", expert.demos)
    turns = [f"[{role}]\n{content}" for role, content in rendered.messages]
    if rendered.assistant_prefix:
        # The completion framing has no messages: its entire text is `assistant_prefix`.
        role_header = "[assistant]\n" if turns else ""
        turns.append(role_header + rendered.assistant_prefix)
    return format_code_block("\n\n".join(turns))
