"""Terminal output with Rich: report tables, prompts, baseline comparisons and cost estimates."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from hintmix.core.prompt import Expert, NeighborRouter
from hintmix.experiments.cost_estimate import CostEstimate, list_context_warnings
from hintmix.inference.prompt import Prompt, load_prompt
from hintmix.reports.baseline_comparison import BaselineComparison, OptimizationResult
from hintmix.reports.score_tables import format_output_warnings
from hintmix.reports.table import ReportTable, format_count, format_signed_interval
from hintmix.results.paths import CellPaths, RunPaths
from hintmix.results.schema import Report

# The C0 and C1 control characters, except tab and newline.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_UNBOUNDED_WIDTH = 10_000
_MIN_TEXT_COLUMN_WIDTH = 12
_COLUMN_SPACING = 3
_MAX_DISPLAYED_DEMOS = 2
_MAX_DEMO_INPUT_LENGTH = 48
_MAX_DEMO_OUTPUT_LENGTH = 24


def print_all(renderables: Iterable[RenderableType]) -> None:
    """Print `renderables` to standard output.

    Text wraps at the terminal width. It does not wrap if the output is redirected, or in a table
    that cannot fit the terminal, because Rich would truncate that table's numbers.
    """
    console = Console(highlight=False)
    unbounded_console = Console(highlight=False, width=_UNBOUNDED_WIDTH)
    for renderable in renderables:
        if console.is_terminal and _measure_min_width(renderable) <= console.width:
            console.print(renderable)
        else:
            unbounded_console.print(renderable)


def _measure_min_width(renderable: RenderableType) -> int:
    if not isinstance(renderable, Table):
        return 0
    column_widths = [
        max(len(str(cell)) for cell in (column.header, *column.cells))
        if column.no_wrap
        else _MIN_TEXT_COLUMN_WIDTH
        for column in renderable.columns
    ]
    return sum(column_widths) + _COLUMN_SPACING * (len(column_widths) - 1)


def make_literal_text(text: str, style: str = "") -> Text:
    """Wrap untrusted `text` so that neither Rich markup nor terminal escapes are interpreted."""
    return Text(_CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text), style=style)


def make_table(*text_columns: str, numeric_columns: Iterable[str] = ()) -> Table:
    """Create a table with `text_columns`, which wrap, followed by unwrapped `numeric_columns`."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in text_columns:
        table.add_column(make_literal_text(header), overflow="fold")
    for header in numeric_columns:
        table.add_column(make_literal_text(header), justify="right", no_wrap=True)
    return table


def render_tables(
    report_tables: Iterable[ReportTable], footer_lines: Iterable[str] = ()
) -> Iterator[RenderableType]:
    """Render the title, rows and notes of each table, and then `footer_lines`."""
    for report_table in report_tables:
        yield make_literal_text(report_table.title, "bold")
        if report_table.rows:
            table = make_table(
                *report_table.text_columns, numeric_columns=report_table.numeric_columns
            )
            for row in report_table.rows:
                table.add_row(*(make_literal_text(cell.text, cell.style) for cell in row))
            yield table
        yield make_literal_text(" ".join(report_table.notes) + "\n", "dim")
    yield from map(make_literal_text, footer_lines)


def render_prompts(report: Report) -> Iterator[RenderableType]:
    """Render the score and a summary of the prompt of each finished cell."""
    for cell_directory, cell in report.done:
        prompt = load_prompt(CellPaths(cell_directory).prompt)
        yield make_literal_text(f"{cell}: {cell.score:.1f}, {prompt.framing} framing", "bold")
        yield _render_prompt_summary(prompt)


def _render_prompt_summary(prompt: Prompt) -> Text:
    lines = []
    for expert_number, expert in enumerate(prompt.experts, 1):
        label = f"Expert {expert_number}" if len(prompt.experts) > 1 else "Instruction"
        lines.append(f"  {label}: {_format_single_line(expert.instruction) or '(no instruction)'}")
        lines += [f"    Hint: {_format_single_line(hint)}" for hint in expert.hints]
        if isinstance(prompt.router, NeighborRouter):
            lines.append(f"    {_format_neighbor_demos(prompt.router, expert)}")
        elif expert.demos:
            lines.append(f"    {_format_demo_preview(expert)}")
    if prompt.label_offsets:
        lines.append("  The label is selected by its logprob.")
    return make_literal_text("\n".join(lines) + "\n")


def _format_neighbor_demos(router: NeighborRouter, expert: Expert) -> str:
    prefix = f"{format_count(router.shared, 'fixed demo')}, then the" if router.shared else "The"
    pool_size = len(router.get_demo_pool(expert))
    return f"{prefix} {router.count} nearest of {format_count(pool_size, 'demo')}"


def _format_demo_preview(expert: Expert) -> str:
    previews = [
        f"{_format_single_line(demo.input, _MAX_DEMO_INPUT_LENGTH)} -> "
        f"{_format_single_line(demo.output, _MAX_DEMO_OUTPUT_LENGTH)}"
        for demo in expert.demos[:_MAX_DISPLAYED_DEMOS]
    ]
    if len(expert.demos) > _MAX_DISPLAYED_DEMOS:
        previews.append("...")
    return f"Demos ({len(expert.demos)}): {'; '.join(previews)}"


def _format_single_line(text: str, max_length: int | None = None) -> str:
    """Collapse whitespace, and truncate to `max_length` characters with an ellipsis."""
    text = " ".join(text.split())
    if max_length is None or len(text) <= max_length:
        return text
    return text[: max_length - 1] + "…"


def render_verdict(result: OptimizationResult, run_directory: Path) -> Iterator[RenderableType]:
    """Render the optimized prompt, `result.verdict` (which must be set) and the output paths."""
    verdict = result.verdict
    assert verdict
    yield make_literal_text(f"The winner, in {result.prompt.framing} framing", "bold")
    yield _render_prompt_summary(result.prompt)
    yield _render_prompt_scores(verdict)

    notes = [f"Metric: {verdict.metric}, on {format_count(verdict.n, 'held-out row')}."]
    if (majority_class_score := result.summary.hollow.get("commonest")) is not None:
        notes.append(f"The majority class scores {majority_class_score:.1f}.")
    notes += format_output_warnings([result.summary])
    notes.append(f"Total tokens used: {verdict.tokens:,}.")
    yield make_literal_text(" ".join(notes) + "\n", "dim")
    yield make_literal_text(verdict.advice, "bold")

    paths = RunPaths(run_directory)
    message = f"The winner is in {paths.prompt} and {paths.prompt_markdown}."
    if not verdict.better:
        baseline = verdict.prompts[0]
        baseline_path = paths.get_cell_paths(baseline.folder).prompt
        message += f" To predict with {baseline.name}, use {baseline_path}."
    yield make_literal_text(message)


def _render_prompt_scores(verdict: BaselineComparison) -> Table:
    table = make_table(
        "", numeric_columns=["score", "tokens per row", "winner's gain", "95% interval"]
    )
    for prompt in verdict.prompts:
        row = [prompt.name, f"{prompt.score:.1f}", f"{prompt.tokens_a_row:,.0f}"]
        if prompt.interval:
            row += [f"{prompt.gain:+.1f}", format_signed_interval(prompt.interval)]
        table.add_row(*row)
    return table


def render_cost_estimates(estimates: Sequence[CostEstimate]) -> Iterator[RenderableType]:
    """Render a table for each model in `estimates`, which must be ordered by model.

    Estimates without a model have only split sizes.
    """
    for model, group in groupby(estimates, key=lambda estimate: estimate.model):
        model_estimates = list(group)
        if model is None:
            yield _render_cost_table(model_estimates)
            continue
        yield make_literal_text(f"{model}: {model_estimates[0].model_description}", "bold")
        yield _render_cost_table(model_estimates)
        total_tokens = sum(estimate.tokens for estimate in model_estimates)
        computed_tokens = sum(estimate.computed_tokens for estimate in model_estimates)
        note = (
            f"About {total_tokens:,} tokens, of which {computed_tokens:,} must be computed after "
            "prefix caching and request deduplication."
        )
        yield make_literal_text("\n".join([note, *list_context_warnings(model_estimates), ""]))


def _render_cost_table(estimates: Sequence[CostEstimate]) -> Table:
    table = make_table("task", numeric_columns=_get_cost_columns(estimates[0]))
    for estimate in estimates:
        counts = _get_cost_columns(estimate).values()
        table.add_row(make_literal_text(estimate.task), *(f"{count:,}" for count in counts))
    return table


def _get_cost_columns(estimate: CostEstimate) -> dict[str, int]:
    """Map column headers to the values of `estimate`."""
    columns = {"train": estimate.train, "validation": estimate.validation, "test": estimate.test}
    if estimate.model:
        columns |= {
            "longest prompt": estimate.longest_prompt,
            "overlong rows": estimate.overlong_rows,
            "requests": estimate.requests,
            "tokens": estimate.tokens,
        }
    return columns
