"""Adds predictions to a file in chunks, so that memory is bounded and a kill loses nothing."""

import logging
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO, Self, cast

from hintmix.data.tables.columns import (
    ColumnSelection,
    format_input,
    format_value,
    validate_no_surrogates,
)
from hintmix.data.tables.readers import open_table, wrap_read_errors
from hintmix.data.tables.table import DataTable
from hintmix.data.tables.writers import (
    TableWriter,
    get_writer,
    make_unique_name,
    validate_spreadsheet_row,
)
from hintmix.errors import UsageError
from hintmix.inference.batcher import RequestBatcher, StartedCoroutine
from hintmix.inference.journal import Journal
from hintmix.inference.model import Model
from hintmix.inference.prediction import Prediction, predict_texts
from hintmix.inference.prompt import Prompt
from hintmix.utils.hashing import hash_json
from hintmix.utils.progress import Progress
from hintmix.utils.storage import open_atomic, wrap_write_errors

log = logging.getLogger(__name__)

CHUNK_ROW_COUNT = 4096
_PREDICTIONS_KEY = "predictions"

_InputRow = tuple[Sequence[Any], str]
"""A row's values, and its input text."""


@dataclass(frozen=True)
class FilePredictor:
    """Writes a copy of a validated input file, with a prediction for each row."""

    prompt: Prompt
    input_path: Path
    columns: ColumnSelection
    output_path: Path | None
    """None is standard output."""
    row_count: int

    @classmethod
    def create(
        cls, prompt: Prompt, input_path: Path, column_names: Sequence[str], output_path: Path | None
    ) -> Self:
        """Read the entire input file once, so that any error precedes loading the model."""
        if not input_path.is_file():
            raise UsageError(f"The file {input_path} does not exist.")
        if (
            output_path
            and output_path.exists()
            and (output_path.is_dir() or output_path.samefile(input_path))
        ):
            raise UsageError(f"--out must name a file other than {input_path}.")
        columns = ColumnSelection.for_inputs(prompt.columns, column_names)
        writes_spreadsheet = output_path and output_path.suffix.lower() == ".xlsx"
        row_count = 0
        with open_table(input_path, columns, streaming=True) as table:
            rows = _read_input_rows(prompt, input_path, table, columns)
            for row_count, (values, _) in enumerate(rows, 1):
                if writes_spreadsheet:
                    validate_spreadsheet_row(row_count, values)
            [name, *_] = columns.resolve(table.header).inputs
        if columns.preferred_input and name.casefold() != columns.preferred_input.casefold():
            log.warning(
                "%s has no column %r, so the input is %r.",
                input_path,
                columns.preferred_input,
                name,
            )
        predictor = cls(prompt, input_path, columns, output_path, row_count)
        predictor._get_writer()  # Validates the output format.
        return predictor

    def write_predictions(self, model: Model, progress: bool) -> Counter[str]:
        """Write the output file atomically, and return the number of rows with each warning."""
        if not (output_path := self.output_path):
            return self._write_rows(sys.stdout.buffer, model, None, progress)
        work_directory = output_path.with_name(f"{output_path.name}.unfinished")
        with wrap_write_errors(work_directory):
            work_directory.mkdir(parents=True, exist_ok=True)
            # An unnamed file disappears after a kill, and a concurrent run cannot remove it.
            with TemporaryFile(dir=output_path.parent) as temporary_file:
                buffer = cast(BinaryIO, temporary_file)
                warning_counts = self._write_rows(buffer, model, work_directory, progress)
                buffer.seek(0)
                with open_atomic(output_path) as file:
                    shutil.copyfileobj(buffer, file)
        shutil.rmtree(work_directory, ignore_errors=True)
        return warning_counts

    def _get_writer(self) -> TableWriter:
        is_text = self.input_path.suffix.lower() not in (".xlsx", ".parquet")
        return get_writer(self.output_path or (self.input_path if is_text else Path("out.csv")))

    def _write_rows(
        self, file: BinaryIO, model: Model, work_directory: Path | None, progress: bool
    ) -> Counter[str]:
        warning_counts: Counter[str] = Counter()
        with (
            open_table(self.input_path, self.columns, streaming=True) as table,
            Progress(progress, 0, self.row_count) as display,
        ):

            def generate_output_rows() -> Iterator[list[Any]]:
                rows = _read_input_rows(self.prompt, self.input_path, table, self.columns)
                chunks = (
                    _PredictionChunk(self.prompt, model, chunk_rows, work_directory)
                    for chunk_rows in batched(rows, CHUNK_ROW_COUNT)
                )
                chunk = next(chunks, None)
                while chunk:
                    predictions, next_chunk = chunk.predict(partial(next, chunks, None), display)
                    warning_counts.update(prediction.warning for prediction in predictions)
                    display.finish_cell(len(chunk.rows))
                    for (values, _), prediction in zip(chunk.rows, predictions, strict=True):
                        yield [*values, *prediction]
                    chunk = next_chunk

            name = make_unique_name("prediction", table.header)
            header = [*table.header, name, make_unique_name(f"{name}_note", table.header)]
            self._get_writer()(file, header, generate_output_rows(), table.schema)
        return warning_counts


class _PredictionChunk:
    """Rows with their own journal. Creating one routes, renders and tokenizes its inputs."""

    def __init__(
        self, prompt: Prompt, model: Model, rows: Sequence[_InputRow], work_directory: Path | None
    ) -> None:
        self.rows, self._model = rows, model
        texts = [text for _, text in rows]
        chunk_hash = hash_json([prompt.model_dump(mode="json"), model.setup, texts])
        self._journal = Journal(work_directory and work_directory / chunk_hash[:16])
        self._prediction = StartedCoroutine(self._predict_texts(prompt, texts))

    def predict(
        self, create_next_chunk: Callable[[], "_PredictionChunk | None"], progress: Progress
    ) -> tuple[list[Prediction], "_PredictionChunk | None"]:
        """Return the predictions and the next chunk, which is created while the engine runs."""

        async def finish_prediction() -> Any:
            return await self._prediction

        async def prefetch_chunk() -> Any:
            return create_next_chunk()

        batcher = RequestBatcher(lambda _: self._journal, progress, target_batch_size=1)
        # Each coroutine is created only when the batcher starts it, so none is left unawaited.
        steps = {"current": finish_prediction, "next": prefetch_chunk}
        groups = ({name: step()} for name, step in steps.items())
        results: dict[str, Any] = {}
        with closing(self._journal), closing(batcher.run_all(groups)) as outcomes:
            for name, outcome in outcomes:
                if isinstance(outcome, Exception):
                    raise outcome
                results[name] = outcome
        return results["current"], results["next"]

    async def _predict_texts(self, prompt: Prompt, texts: Sequence[str]) -> list[Prediction]:
        if _PREDICTIONS_KEY not in self._journal:
            unique_texts = [text for text in dict.fromkeys(texts) if text]
            predictions = await predict_texts(self._model, prompt, unique_texts)
            by_text = dict(zip(unique_texts, predictions, strict=True))
            by_text[""] = Prediction("", "no input")
            self._journal[_PREDICTIONS_KEY] = [by_text[text] for text in texts]
        return self._journal.read(_PREDICTIONS_KEY, list[Prediction])


def _read_input_rows(
    prompt: Prompt, path: Path, table: DataTable, columns: ColumnSelection
) -> Iterator[_InputRow]:
    """Skip empty lines, except those before a later row in a table with a single column."""
    empty_row_count = 0
    with wrap_read_errors(path):
        column_indices = list(map(table.header.index, columns.resolve(table.header).inputs))
        for row_number, values in table.rows:
            text = format_input(prompt.columns, [values[index] for index in column_indices])
            validate_no_surrogates(row_number, text)
            if text or any(map(format_value, values)):
                yield from [([None], "")] * empty_row_count
                yield values, text
                empty_row_count = 0
            elif len(values) == 1:
                empty_row_count += 1
