"""Displays the current phase, the request rate and the estimated remaining time on stderr."""

import sys
import time
from datetime import timedelta
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

# When stderr is not a terminal, periodic log lines replace the progress bar.
_LOG_INTERVAL_SECONDS = 15
# Early estimates are too high: a search starts with proposals, each of which takes as long as
# dozens of other requests.
_MIN_FRACTION_FOR_ESTIMATE = 0.02


class Progress:
    """A progress display: a live bar in a terminal or notebook, and log lines elsewhere.

    Args:
        enabled: If False, nothing is displayed.
        cell_count: The number of experiment cells to run, or 0 if the work has no cells.
        expected_request_count: The estimated number of requests, summed over all cells.
    """

    def __init__(
        self, enabled: bool = True, cell_count: int = 0, expected_request_count: float = 0
    ) -> None:
        self._cell_count = cell_count
        self._finished_cell_count = 0
        self._phase = self._last_logged_phase = ""
        self._expected_request_count = expected_request_count
        self._completed_request_count = 0
        self._request_count_at_batch_end = 0
        self._finished_cell_request_estimate = 0.0
        self._busy_seconds = 0.0
        self._last_update_time = self._last_log_time = time.monotonic()
        console = Console(stderr=True)
        shows_bar = enabled and (console.is_terminal or console.is_jupyter)
        self._writes_log_lines = enabled and not shows_bar
        self._live = None
        if shows_bar:
            self._live = Live(
                console=console,
                transient=True,
                redirect_stdout=False,
                get_renderable=self._render_bar,
            )

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def set_phase(self, phase: str) -> None:
        """Display `phase` for work that is not a batch of requests."""
        self._phase = phase
        self._write_log_line()

    def start_batch(self, phase: str, request_count: int) -> None:
        """Start timing a batch of `request_count` requests, displayed as `phase`."""
        self._phase = phase
        self._request_count_at_batch_end = self._completed_request_count + request_count
        self._last_update_time = time.monotonic()

    def advance(self) -> None:
        """Count one completed request."""
        now = time.monotonic()
        self._completed_request_count += 1
        self._busy_seconds += now - self._last_update_time
        self._last_update_time = now
        ends_unlogged_phase = (
            self._completed_request_count == self._request_count_at_batch_end
            and self._phase != self._last_logged_phase
        )
        is_log_due = now - self._last_log_time > _LOG_INTERVAL_SECONDS
        if (self._cell_count and ends_unlogged_phase) or is_log_due:
            self._write_log_line()

    def finish_cell(self, expected_request_count: float = 0) -> None:
        """Count one finished cell, for which `expected_request_count` requests were estimated."""
        self._finished_cell_count += 1
        self._finished_cell_request_estimate += expected_request_count

    def _compute_completed_fraction(self) -> float:
        # Pruning and journal hits skip requests, which becomes known only when a cell finishes.
        completed_count = max(self._completed_request_count, self._finished_cell_request_estimate)
        pending_count = self._request_count_at_batch_end - self._completed_request_count
        total_count = max(1, self._expected_request_count, completed_count + pending_count)
        return completed_count / total_count

    def _format_heading(self) -> str:
        if not self._cell_count:
            return self._phase
        return f"[{self._finished_cell_count}/{self._cell_count} cells] {self._phase}"

    def _format_statistics(self) -> str:
        request_count = self._completed_request_count
        if not request_count or not self._busy_seconds:
            return ""
        throughput = f"{request_count:,} requests, {request_count / self._busy_seconds:,.1f}/s"
        completed_fraction = self._compute_completed_fraction()
        if self._cell_count and completed_fraction < _MIN_FRACTION_FOR_ESTIMATE:
            return throughput
        remaining_seconds = round(self._busy_seconds * (1 / completed_fraction - 1))
        return f"{throughput}, about {timedelta(seconds=remaining_seconds)} left"

    def _write_log_line(self) -> None:
        self._last_log_time = time.monotonic()
        self._last_logged_phase = self._phase
        if self._writes_log_lines:
            line = ": ".join(filter(None, (self._format_heading(), self._format_statistics())))
            print(line, file=sys.stderr, flush=True)

    def _render_bar(self) -> Group:
        has_started = self._completed_request_count or self._finished_cell_count
        bar = ProgressBar(
            total=1 if has_started else None, completed=self._compute_completed_fraction(), width=28
        )
        grid = Table.grid(padding=(0, 1))
        grid.add_row(bar, self._format_statistics())
        return Group(Text(self._format_heading()), grid)
