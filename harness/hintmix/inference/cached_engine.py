"""A model's engine behind its journal: reads cached completions, and records new ones."""

from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Protocol

from hintmix.engines.base import Completion, Engine, EngineRequest
from hintmix.errors import EngineError, HintmixError, StorageError, UsageError, format_error
from hintmix.inference.journal import Journal
from hintmix.inference.request_keys import HASH_LENGTH
from hintmix.models.checkpoint import Checkpoint
from hintmix.utils.progress import Progress


class ServedModel(Protocol):
    """The part of `Model` that the request path uses."""

    name: str
    checkpoint: Checkpoint

    @property
    def supports_logprobs(self) -> bool: ...

    @property
    def is_loaded(self) -> bool: ...

    def load(self) -> Engine: ...


class EngineCallError(Exception):
    """An engine call ended with `error` before it completed all of its requests."""

    def __init__(self, error: HintmixError) -> None:
        super().__init__(error)
        self.error = error


class CachedEngine:
    """A full output is stored under the request's hash, and serves any early-stop condition.

    An output that was stopped early is stored under the full key, and serves only that key.
    """

    def __init__(self, model: ServedModel, journal: Journal, progress: Progress) -> None:
        self._model = model
        self._journal = journal
        self._progress = progress
        self._in_flight: set[str] = set()

    def is_cached(self, key: str) -> bool:
        """A key in flight is a miss, so that its completion does not depend on arrival order."""
        journal = self._journal
        return key not in self._in_flight and (key in journal or key[:HASH_LENGTH] in journal)

    def find_misses(self, requests: Mapping[str, EngineRequest]) -> dict[str, EngineRequest]:
        return {key: request for key, request in requests.items() if not self.is_cached(key)}

    def read_completion(self, key: str) -> Completion:
        return self._journal.read(key if key in self._journal else key[:HASH_LENGTH], Completion)

    def execute(
        self, phase: str, misses: Mapping[str, EngineRequest], interval: int
    ) -> Generator[None]:
        """Call the engine once, loading it if necessary, and journal each completion on arrival.

        Yields after every `interval` completions while the engine has requests left.

        Raises:
            EngineCallError: The engine failed. What it completed is in the journal.
        """
        keys = [key for key in misses if len(key) == HASH_LENGTH or key[:HASH_LENGTH] not in misses]
        keys.sort(key=lambda key: misses[key].prompt_token_ids.tobytes())
        in_flight = self._in_flight = set(keys)
        try:
            if not self._model.is_loaded:
                self._progress.set_phase(f"loading {self._model.name}")
            with closing(self._model.load().generate([misses[key] for key in keys])) as stream:
                self._progress.start_batch(phase, len(keys))
                for count, (index, completion) in enumerate(stream, 1):
                    key = keys[index]
                    stored_key = key if completion.stopped_early else key[:HASH_LENGTH]
                    self._journal[stored_key] = completion
                    in_flight.discard(key)
                    self._progress.advance()
                    if count % interval == 0 and in_flight:
                        yield
            self._journal.sync()
            if in_flight:
                raise EngineError(
                    f"The engine did not complete {len(in_flight)} of {len(keys)} requests."
                )
        except (StorageError, UsageError):
            raise
        except HintmixError as error:
            raise EngineCallError(error) from error
        except Exception as error:
            engine_error = EngineError(f"The engine failed: {format_error(error)}")
            engine_error.__cause__ = error
            raise EngineCallError(engine_error) from error
        finally:
            in_flight.clear()
