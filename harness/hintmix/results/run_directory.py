"""Reads and writes a run directory.

Any number of processes may share one, because no file in it is modified in place.
"""

import json
import logging
import os
import shutil
import traceback
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import Field

from hintmix.errors import UsageError, format_error
from hintmix.inference.prompt import load_prompt
from hintmix.results.paths import CellPaths, RunPaths
from hintmix.results.schema import (
    CellId,
    PublishedScore,
    Report,
    Result,
    ResultSummary,
    TransferResult,
    read_rows,
)
from hintmix.utils.config import StrictModel
from hintmix.utils.hashing import hash_file, hash_json
from hintmix.utils.storage import (
    list_temporary_paths,
    make_temporary_path,
    read_versioned,
    remove_file,
    write_atomically,
    write_versioned,
)

log = logging.getLogger(__name__)


class _PlanRecord(StrictModel):
    cells: tuple[CellId, ...]
    references: dict[str, PublishedScore] = Field({})


class _FailureRecord(StrictModel):
    cause: str
    traceback: list[str]


# rows.jsonl has the version of its result.json.
_FORMAT_VERSIONS = {ResultSummary: 1, TransferResult: 1, _PlanRecord: 1, _FailureRecord: 1}
_SEARCH_TRACE_VERSION = 1


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.paths = RunPaths(self.path)

    def get_cell_paths(self, cell: CellId) -> CellPaths:
        return self.paths.get_cell_paths(cell.folder)

    def get_journal_directory(self, fingerprint: Mapping[str, Any]) -> Path:
        """Return the journal directory of the model and engine with `fingerprint`."""
        return self.paths.journals / hash_json(fingerprint)[:16]

    def record_plan(
        self, cells: Sequence[CellId], references: Mapping[str, PublishedScore]
    ) -> None:
        """Record that `cells` were requested, so that a report can list the missing ones."""
        plan = _PlanRecord(cells=tuple(cells), references=dict(references))
        path = self.paths.plans / f"{hash_json(plan.model_dump())[:16]}.json"
        try:
            if not path.is_file():
                _write_record(path, plan, indent=None)
        except OSError as error:
            cause = error.__cause__ or error
            raise UsageError(
                f"Cannot write to {self.path} ({cause}). Choose another --out."
            ) from None

    def is_done(self, cell: CellId) -> bool:
        return self.get_cell_paths(cell).result.is_file()

    def save_result(self, result: Result) -> None:
        """Write a cell's files atomically. If two processes finish it, the first one's remain."""
        directory = self.get_cell_paths(result.summary).directory
        temporary_paths = CellPaths(make_temporary_path(directory))
        try:
            result.prompt.save(temporary_paths.prompt)
            lines = (json.dumps(asdict(row)) + "\n" for row in result.rows)
            write_atomically(temporary_paths.rows, "".join(lines))
            write_versioned(temporary_paths.search_trace, _SEARCH_TRACE_VERSION, result.search)
            _write_record(temporary_paths.result, result.summary)
            if directory.is_dir() and not self.is_done(result.summary):
                shutil.rmtree(directory)  # The user deleted result.json to rerun the cell.
            temporary_paths.directory.rename(directory)
        except OSError:
            if not self.is_done(result.summary):
                raise
        finally:
            shutil.rmtree(temporary_paths.directory, ignore_errors=True)
        for stale_directory in list_temporary_paths(directory):
            shutil.rmtree(stale_directory, ignore_errors=True)
        self.clear_failure(result.summary)

    def load_result(self, cell: CellId) -> Result:
        """Read the files of a finished cell."""
        paths, summary = self.get_cell_paths(cell), self._read_summary(cell)
        match summary.settings:
            case {"embedding": {"encoder": str(encoder)}}:
                prompt = load_prompt(paths.prompt, encoder)
            case _:
                prompt = load_prompt(paths.prompt)
        rows = read_rows(paths.directory, summary)
        return Result(summary, prompt, rows, read_search_trace(paths.directory))

    def export_prompt(self, cell: CellId) -> None:
        """Copy the prompt of `cell` to the top level, after backing up one that a user edited."""
        path = self.paths.prompt
        cell_hashes = map(hash_file, self.paths.list_cell_prompts())
        if path.is_file() and (prompt_hash := hash_file(path)) not in cell_hashes:
            backup_path = path.replace(self.paths.get_prompt_backup(prompt_hash))
            log.warning("%s is not a cell's prompt, so it was moved to %s.", path, backup_path.name)
        write_atomically(path, self.get_cell_paths(cell).prompt.read_text("utf-8"))

    def save_transfer(self, transfer: TransferResult) -> None:
        name = hash_json([transfer.cell, transfer.model, transfer.setup])[:16]
        _write_record(self.paths.transfers / f"{name}.json", transfer)

    def record_failure(self, cell: CellId, error: BaseException) -> None:
        record = _FailureRecord(
            cause=format_error(error), traceback=traceback.format_exception(error)
        )
        _write_record(self.get_cell_paths(cell).failure, record)

    def clear_failure(self, cell: CellId) -> None:
        remove_file(self.get_cell_paths(cell).failure)

    def read_report(self, cells: Iterable[CellId] | None = None) -> Report:
        """Return the state of `cells` or, by default, of every cell that was ever planned here."""
        if not (plan_paths := _list_records(self.paths.plans)):
            raise UsageError(
                f"{self.path} is not a run directory. Pass the --out of a `hintmix run`."
            )
        report = Report()
        planned_cells: dict[str, CellId] = {}
        for path in plan_paths:
            plan = _read_record(_PlanRecord, path)
            planned_cells |= {cell.folder: cell for cell in plan.cells}
            report.references |= plan.references
        for cell in planned_cells.values() if cells is None else cells:
            paths = self.get_cell_paths(cell)
            if paths.result.is_file():
                report.done.append((paths.directory, self._read_summary(cell)))
            elif paths.failure.is_file():
                report.failed.append((cell, _read_record(_FailureRecord, paths.failure).cause))
            else:
                report.missing.append(cell)
        for path in _list_records(self.paths.transfers):
            report.transfers.append(_read_record(TransferResult, path))
        return report

    def _read_summary(self, cell: CellId) -> ResultSummary:
        summary = _read_record(ResultSummary, path := self.get_cell_paths(cell).result)
        if summary.folder != cell.folder:
            raise UsageError(f"{path} belongs in {summary.folder}. Move it back, or delete it.")
        return summary


def read_search_trace(cell_directory: Path) -> dict[str, Any]:
    """Read a cell's search.json."""
    return read_versioned(CellPaths(cell_directory).search_trace, _SEARCH_TRACE_VERSION)


def _list_records(directory: Path) -> list[Path]:
    return sorted(directory.glob("*.json"), key=os.path.getmtime)


def _read_record[T: StrictModel](record_type: type[T], path: Path) -> T:
    return record_type.parse(read_versioned(path, _FORMAT_VERSIONS[record_type]), path)


def _write_record(path: Path, record: StrictModel, indent: int | None = 2) -> None:
    write_versioned(path, _FORMAT_VERSIONS[type(record)], record.model_dump(mode="json"), indent)
