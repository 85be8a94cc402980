"""`RequestBatcher` prepares the next engine call during the current one, with identical results."""

import math
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.fakes import make_fake_model, make_model_from_generate, make_request, make_word_task
from hintmix.core.request import EarlyStopCondition
from hintmix.engines.base import Completion
from hintmix.errors import EngineError, StorageError
from hintmix.experiments import runner
from hintmix.experiments.cell import ExperimentCell
from hintmix.experiments.options import CellOptions
from hintmix.experiments.task_instance import TaskInstance
from hintmix.inference import batcher
from hintmix.inference.batcher import RequestBatch, RequestBatcher
from hintmix.inference.journal import Journal
from hintmix.utils.progress import Progress


class RecordingEngine:
    """Echoes each request's token ID, and stops early if its condition is named "stops"."""

    def __init__(self, shuffle_seed=None, failing_token=None):
        self.calls, self.is_running = [], False
        self._shuffle_seed, self._failing_token = shuffle_seed, failing_token
        self.model = make_model_from_generate(self.generate)

    def generate(self, requests):
        assert not self.is_running
        self.calls.append(
            [
                (int(request.prompt_token_ids[0]), request.early_stop and request.early_stop.name)
                for request in requests
            ]
        )
        indices = list(range(len(requests)))
        if self._shuffle_seed is not None:
            random.Random(self._shuffle_seed).shuffle(indices)
        self.is_running = True
        try:
            for index in indices:
                token_id, condition_name = self.calls[-1][index]
                if token_id == self._failing_token:
                    raise MemoryError(token_id)
                is_stopped = condition_name == "stops"
                yield index, Completion(f"{token_id} {is_stopped}", 1, False, is_stopped)
        finally:
            self.is_running = False


def make_batch(engine, token_ids, condition_name=None):
    early_stop = condition_name and EarlyStopCondition(condition_name, bool)
    requests = [make_request(token_id, early_stop=early_stop) for token_id in token_ids]
    return RequestBatch(engine.model, "", requests)


async def request_batches(*batches):
    return [[completion.text for completion in await batch] for batch in batches]


def make_batcher(target_batch_size=math.inf, journal=None, overlap=True):
    journal = journal or Journal()
    return RequestBatcher(lambda _: journal, Progress(False), target_batch_size, overlap=overlap)


batch_arguments = st.tuples(
    st.lists(st.integers(0, 12), max_size=6), st.sampled_from([None, "stops", "never"])
)


@settings(max_examples=500)
@given(
    groups=st.lists(st.lists(st.lists(batch_arguments, max_size=4), max_size=3), max_size=4),
    target_batch_size=st.sampled_from([1, 4, 8, math.inf]),
    shuffle_seed=st.integers(0, 100),
)
def test_overlap_preserves_outcomes_calls_and_journal(groups, target_batch_size, shuffle_seed):
    def run_groups(engine, overlap):
        journal = Journal()
        coroutines = (
            {
                (group_index, index): request_batches(
                    *(make_batch(engine, *arguments) for arguments in workload)
                )
                for index, workload in enumerate(group)
            }
            for group_index, group in enumerate(groups)
        )
        outcomes = dict(make_batcher(target_batch_size, journal, overlap).run_all(coroutines))
        return outcomes, engine.calls, vars(journal)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batcher, "_MIN_OVERLAP_INTERVAL", 1)
        assert run_groups(RecordingEngine(shuffle_seed), overlap=True) == run_groups(
            RecordingEngine(), overlap=False
        )


def test_coroutine_advances_during_call():
    engine = RecordingEngine()

    async def observe_engine(token_ids):
        await make_batch(engine, token_ids)
        return engine.is_running

    group = {"early": observe_engine(range(10)), "late": observe_engine(range(100))}
    assert dict(make_batcher().run_all([group])) == {"early": True, "late": False}


def test_next_groups_start_during_call_up_to_target_batch_size():
    engine, started_during = RecordingEngine(), []

    async def record_start(index):
        started_during.append(len(engine.calls) if engine.is_running else None)
        await make_batch(engine, range(100 * index, 100 * index + 100))

    list(make_batcher(200).run_all({index: record_start(index)} for index in range(8)))
    assert started_during == [None, None, 1, 1, 2, 2, 3, 3]
    assert list(map(len, engine.calls)) == [200] * 4


def test_engine_error_does_not_reach_coroutine_that_advanced():
    engine = RecordingEngine(failing_token=90)
    group = {
        "early": request_batches(make_batch(engine, [1]), make_batch(engine, [200])),
        "failing": request_batches(make_batch(engine, range(100))),
    }
    outcomes = dict(make_batcher().run_all([group]))
    assert outcomes["early"] == [["1 False"], ["200 False"]]
    assert isinstance(outcomes["failing"], EngineError)
    assert isinstance(outcomes["failing"].__cause__, MemoryError)


async def raise_after_batch(engine, error):
    await make_batch(engine, [1])
    raise error


def test_coroutine_error_during_call_does_not_end_call():
    engine, error = RecordingEngine(), ValueError("metric failed")
    group = {
        "failing": raise_after_batch(engine, error),
        "other": request_batches(make_batch(engine, range(100))),
    }
    outcomes = dict(make_batcher().run_all([group]))
    assert (outcomes["failing"], len(outcomes["other"][0]), len(engine.calls)) == (error, 100, 1)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), SystemExit(143), StorageError("disk full")])
def test_fatal_error_during_call_closes_engine_and_coroutines(error):
    engine = RecordingEngine()
    other = request_batches(make_batch(engine, range(100)))
    with pytest.raises(type(error)):
        list(
            make_batcher().run_all([{"failing": raise_after_batch(engine, error), "other": other}])
        )
    assert (engine.is_running, other.cr_frame, len(engine.calls)) == (False, None, 1)


def test_closing_outcomes_during_call_closes_engine():
    engine = RecordingEngine()
    group = {count: request_batches(make_batch(engine, range(count))) for count in (1, 100)}
    outcomes = make_batcher().run_all([group])
    assert (next(outcomes)[0], engine.is_running) == (1, True)
    outcomes.close()
    assert not engine.is_running


def test_user_metric_runs_between_engine_calls(monkeypatch):
    """The metric returns 0 if it is called while the engine has unfinished requests."""
    monkeypatch.setattr(batcher, "_MIN_OVERLAP_INTERVAL", 1)
    Path("idle_metric.py").write_text(
        "def score(output, answers):\n    return float(len(engine.requests) == sum(engine.calls))\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    model = make_fake_model(lambda _: " x")
    monkeypatch.setattr("idle_metric.engine", model.engine, raising=False)
    task = make_word_task(metric="idle_metric:score")
    instance = TaskInstance(model, task, 0, CellOptions(framing="chat"))
    cells = [ExperimentCell(instance, method) for method in ("zero-shot", "few-shot")]
    results = dict(runner.execute_cells(cells, None, progress=False))
    assert [result.summary.score for result in results.values()] == [100, 100]
