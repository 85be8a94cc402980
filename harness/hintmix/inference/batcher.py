"""Steps many coroutines at once, and merges their requests into one engine call per model.

An engine keeps its device busy while it is suspended between completions. The batcher uses that
time to prepare the next call, whose contents do not depend on how much of it was prepared early.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from hintmix.engines.base import Completion, EngineRequest
from hintmix.errors import EngineDeadError, StorageError
from hintmix.inference.cached_engine import CachedEngine, EngineCallError, ServedModel
from hintmix.inference.journal import Journal
from hintmix.inference.request_keys import compute_request_keys
from hintmix.utils.progress import Progress

# Minimum number of completions between two rounds of overlapped host work.
_MIN_OVERLAP_INTERVAL = 32

type _Outcomes = Iterator[tuple[Any, Any]]


@dataclass
class RequestBatch:
    """Await this, inside a `RequestBatcher`, for the completions of `requests` by `model`."""

    model: ServedModel
    phase: str
    """A progress label."""
    requests: Sequence[EngineRequest]

    def __await__(self) -> Generator["RequestBatch", list[Completion], list[Completion]]:
        return (yield self) if self.requests else []


class StartedCoroutine[Outcome]:
    """Runs a coroutine up to its first batch at once. Awaiting this runs the rest of it.

    An engine's error is raised to the awaiting coroutine, so `coroutine` cannot handle it.
    """

    def __init__(self, coroutine: Coroutine[Any, Any, Outcome]) -> None:
        self._steps = self._run_steps(coroutine)
        next(self._steps)

    def __await__(self) -> Generator[Any, Any, Outcome]:
        return self._steps

    @staticmethod
    def _run_steps(coroutine: Coroutine[Any, Any, Outcome]) -> Generator[Any, Any, Outcome]:
        try:
            batch = coroutine.send(None)
        except StopIteration as stop:
            yield
            return stop.value
        yield
        try:
            while True:
                batch = coroutine.send((yield batch))
        except StopIteration as stop:
            return stop.value


@dataclass(eq=False)
class _CoroutineState:
    name: Any
    coroutine: Coroutine[Any, Any, Any]
    engine: CachedEngine = field(init=False)
    """The engine of the batch that it awaits. Set whenever `keys` is not empty."""
    phase: str = ""
    keys: list[str] = field(default_factory=list)
    """The request keys of that batch."""
    pending: dict[str, EngineRequest] = field(default_factory=dict)
    """The requests of that batch that are not yet known to be in the journal."""
    is_finished: bool = False

    def is_ready(self) -> bool:
        """Return whether its batch is complete. Drops cached keys, so polling is amortized O(1)."""
        while self.pending and self.engine.is_cached(next(reversed(self.pending))):
            self.pending.popitem()
        return not self.pending


@dataclass
class _EngineCall:
    states: list[_CoroutineState] = field(default_factory=list)
    requests: dict[str, EngineRequest] = field(default_factory=dict)


class _GroupQueue:
    """Takes groups of coroutines from an iterable on demand, and holds the unfinished ones."""

    def __init__(self, groups: Iterable[Mapping[Any, Coroutine[Any, Any, Any]]]) -> None:
        self._unstarted = iter(groups)
        self._started: list[list[_CoroutineState]] = []

    def __iter__(self) -> Iterator[list[_CoroutineState]]:
        """Iterate over the started groups, and then start further ones."""
        groups = ([state for state in group if not state.is_finished] for group in self._started)
        self._started = list(filter(None, groups))
        return chain(self._started.copy(), iter(self.start_group, None))

    def start_group(self) -> list[_CoroutineState] | None:
        if (group := next(self._unstarted, None)) is None:
            return None
        self._started.append([_CoroutineState(*item) for item in group.items()])
        return self._started[-1]

    def count_pending_requests(self) -> int:
        return sum(len(state.pending) for group in self._started for state in group)

    def close(self) -> None:
        for state in chain.from_iterable(self._started):
            state.coroutine.close()


class RequestBatcher:
    """Runs coroutines that await `RequestBatch`es, deduplicating and caching their requests."""

    def __init__(
        self,
        get_journal: Callable[[Any], Journal],
        progress: Progress,
        target_batch_size: float = math.inf,
        *,
        overlap: bool = True,
    ) -> None:
        """Create a batcher.

        Args:
            get_journal: Returns the journal of a batch's model. Models must not share a journal
                unless they have the same fingerprint.
            target_batch_size: Once a call has this many requests, later groups wait for a later
                call. So the earliest groups continue while their prefixes are in the engine's
                cache, and memory does not grow with the number of groups.
            overlap: Also run coroutines, and yield outcomes, during an engine call. Neither they
                nor the caller may then use an engine directly.
        """
        self._get_journal = get_journal
        self._progress = progress
        self._target_batch_size = target_batch_size
        self._overlap = overlap
        self._engines: dict[ServedModel, CachedEngine] = {}

    def run[Outcome](self, coroutine: Coroutine[Any, Any, Outcome]) -> Outcome:
        """Return the result of `coroutine`, or raise its exception."""
        [(_, outcome)] = self.run_all([{None: coroutine}])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def run_all[Name, Outcome](
        self, groups: Iterable[Mapping[Name, Coroutine[Any, Any, Outcome]]]
    ) -> Generator[tuple[Name, Outcome | Exception]]:
        """Yield each coroutine's name and its result or exception.

        The coroutines of one group share each engine call.
        """
        with closing(_GroupQueue(groups)) as queue:
            while True:
                calls: dict[CachedEngine, _EngineCall] = defaultdict(_EngineCall)
                for group in queue:
                    for state in group:
                        yield from self._advance(state)
                        if state.pending:
                            call = calls[state.engine]
                            call.states.append(state)
                            call.requests |= state.engine.find_misses(state.pending)
                    if any(len(c.requests) >= self._target_batch_size for c in calls.values()):
                        break
                if not calls:
                    return
                for engine, call in calls.items():
                    yield from self._execute_call(engine, call, queue)

    def _execute_call(
        self, engine: CachedEngine, call: _EngineCall, queue: _GroupQueue
    ) -> _Outcomes:
        """Run one engine call, and advance each of its coroutines past its batch."""
        phase = ", ".join(dict.fromkeys(state.phase for state in call.states))
        # A round polls every blocked coroutine, so this keeps its cost per completion constant.
        interval = max(_MIN_OVERLAP_INTERVAL, len(call.states))
        blocked_states = call.states
        call_error: Exception | None = None
        try:
            with closing(engine.execute(phase, call.requests, interval)) as steps:
                for _ in steps:
                    if self._overlap:
                        blocked_states = yield from self._prepare_next_call(blocked_states, queue)
        except EngineCallError as failure:
            call_error = failure.error
        for state in blocked_states:
            error = None if state.is_ready() else call_error
            if error and len(call.states) > 1 and not isinstance(error, EngineDeadError):
                error = self._retry_individually(state)
            yield from self._advance(state, error)

    def _prepare_next_call(
        self, blocked_states: list[_CoroutineState], queue: _GroupQueue
    ) -> Generator[tuple[Any, Any], None, list[_CoroutineState]]:
        """Advance the coroutines whose batches are complete, and return the others.

        Also starts one more group, unless the next call has enough requests without it.
        """
        still_blocked = []
        for state in blocked_states:
            if state.is_ready():
                yield from self._advance(state)
            else:
                still_blocked.append(state)
        blocked_request_count = sum(len(state.pending) for state in still_blocked)
        if queue.count_pending_requests() - blocked_request_count < self._target_batch_size:
            for state in queue.start_group() or ():
                yield from self._advance(state)
        return still_blocked

    def _retry_individually(self, state: _CoroutineState) -> Exception | None:
        """Return the error of a call with only this coroutine's requests, if that call fails."""
        misses = state.engine.find_misses(state.pending)
        try:
            for _ in state.engine.execute(state.phase, misses, len(misses)):
                pass
        except EngineCallError as failure:
            return failure.error
        return None

    def _advance(self, state: _CoroutineState, error: Exception | None = None) -> _Outcomes:
        """Run a coroutine until it has a cache miss. If it ends instead, yield its outcome."""
        try:
            while error or state.is_ready():
                if error:
                    batch, error = state.coroutine.throw(error), None
                elif state.keys:
                    completions = list(map(state.engine.read_completion, state.keys))
                    batch = state.coroutine.send(completions)
                else:
                    batch = state.coroutine.send(None)
                if not isinstance(batch, RequestBatch):
                    error = TypeError(
                        "A method can await only its search context, not an asyncio operation."
                    )
                    continue
                state.engine, state.phase = self._get_engine(batch.model), batch.phase
                state.keys = compute_request_keys(batch.requests)
                state.pending = dict(zip(state.keys, batch.requests, strict=True))
        except StorageError:
            raise
        except Exception as exception:
            state.is_finished, state.keys, state.pending = True, [], {}
            yield state.name, exception.value if isinstance(exception, StopIteration) else exception

    def _get_engine(self, model: ServedModel) -> CachedEngine:
        if model not in self._engines:
            self._engines[model] = CachedEngine(model, self._get_journal(model), self._progress)
        return self._engines[model]
