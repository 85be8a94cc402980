"""The execution loop that `run`, `optimize` and `transfer` share."""

from pathlib import Path

import pytest

import hintmix
from helpers.fakes import make_fake_model, make_request, make_word_task, respond_correctly
from hintmix.experiments.runner import WorkItem, execute_work
from hintmix.inference.batcher import RequestBatch
from hintmix.results.run_directory import RunDirectory
from hintmix.results.schema import CellId

pytestmark = pytest.mark.usefixtures("no_slurm")


def get_states():
    return [status.state for _, status in hintmix.status("run")]


def test_status_follows_optimize_while_it_runs():
    states = []

    def respond(prompt):
        states.extend(get_states())
        return respond_correctly(prompt)

    model = make_fake_model(respond)
    hintmix.optimize(make_word_task(), model, "zero-shot", framing="chat", out="run")
    assert (set(states), get_states()) == ({"running"}, ["done"])
    assert model.is_loaded


def test_status_shows_failure_of_optimize_until_retry_succeeds():
    def optimize(respond):
        model = make_fake_model(respond)
        hintmix.optimize(make_word_task(), model, "zero-shot", framing="chat", out="run")

    with pytest.raises(hintmix.HintmixError, match="ZeroDivisionError"):
        optimize(lambda _: 1 / 0)
    [(_, status)] = hintmix.status("run")
    assert (status.state, "ZeroDivisionError" in status.cause) == ("failed", True)
    optimize(respond_correctly)
    assert get_states() == ["done"]


def run_on_two_models(respond_as_proposer):
    """Run three items that send the same request to a proposer, and then to the task model."""
    task_model, proposer = make_fake_model(lambda _: "task"), make_fake_model(respond_as_proposer)
    proposer.fingerprint["weights"] = "proposer"

    async def get_texts(token_id):
        texts = []
        for model in (proposer, task_model) if token_id else (task_model,):
            [completion] = await RequestBatch(model, "", [make_request(token_id)])
            texts.append(completion.text)
        return texts

    cell = CellId(model="m", task="t", method="m", seed=0, folder="cells/m/t/m")
    items = [WorkItem(cell, task_model, lambda _, n=n: get_texts(n), None, 1, 0) for n in range(3)]
    outcomes = dict(execute_work(items, RunDirectory("run"), progress=False))
    return [outcomes[item] for item in items], task_model.engine, proposer.engine


def test_each_model_gets_its_own_requests_and_journal():
    texts, task_engine, proposer_engine = run_on_two_models(lambda _: "idea")
    assert texts == [["task"], ["idea", "task"], ["idea", "task"]]
    assert (proposer_engine.calls, sum(task_engine.calls)) == ([2], 3)
    assert len(list(Path("run/journal").iterdir())) == 2
    replayed_texts, *engines = run_on_two_models(lambda _: "new")
    assert (replayed_texts, [engine.start_count for engine in engines]) == (texts, [0, 0])


def test_failure_of_one_model_spares_items_that_do_not_use_it():
    (first, *others), *_ = run_on_two_models(lambda _: 1 / 0)
    assert first == ["task"]
    assert all(isinstance(outcome, hintmix.HintmixError) for outcome in others)
