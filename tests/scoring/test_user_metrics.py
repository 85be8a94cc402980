"""Users' own metrics: functions, `Metric` objects and `module:name`."""

import threading
from functools import lru_cache, partial, update_wrapper

import pytest

import hintmix
from helpers.fakes import make_fake_model, make_word_task, respond_correctly
from helpers.plugins import write_module
from hintmix import UsageError
from hintmix.core.request import ModelOutput
from hintmix.scoring.scorer import Scorer
from hintmix.utils.plugins import get_plugin_name

ROW = hintmix.Row("7", "abcd", ("ab", "cd"))


class ConstantMetric:
    def __init__(self, value, requires_complete_output=False):
        self.value, self.requires_complete_output = value, requires_complete_output

    def score(self, row, output):
        return self.value


class AnswerMetric:
    def score(self, output, answers):
        return 0.5 * (output in answers)


def score_constant(output, answers, value=0):
    return value


def scale_score(output, answers, factor):
    return factor * (output in answers)


def optimize(metric, model=None, **options):
    task = hintmix.load_task(make_word_task(), metric=metric)
    model = model or make_fake_model(respond_correctly)
    return hintmix.optimize(task, model, "zero-shot", framing="chat", **options)


@pytest.mark.parametrize(
    "metric",
    [
        lambda output, answers: len(output) / len(answers) / 2,
        lambda text, references, row=None: len(text) / len(references) / 2,
        lambda row, output: len(output) / len(row.input),
        lambda output, row: len(output) / len(row.input),
        lambda output, answers, row: len(answers) / len(row.input),
        lambda output, references, row=None: 0.5,
        AnswerMetric(),
        partial(scale_score, factor=0.5),
        ConstantMetric(0.5),
    ],
)
def test_scorer_accepts_every_metric_form(metric):
    scorer = Scorer(get_plugin_name(metric))
    assert scorer.score_output(ROW, ModelOutput("ab", "complete")) == (0.5, "wrong")


async def score_asynchronously(output, answers):
    return 1.0


@pytest.mark.parametrize(
    "metric",
    [lambda output: 1, lambda row, text: 1, ConstantMetric, score_asynchronously, object(), 5],
)
def test_score_rejects_invalid_metric(metric):
    with pytest.raises(UsageError, match="metric"):
        hintmix.score("a", "a", metric)


def test_truncated_output_scores_zero_when_metric_requires_complete_output():
    output = ModelOutput("ab", "truncated")
    scores = [
        Scorer(get_plugin_name(ConstantMetric(1, required))).score_output(ROW, output).score
        for required in (False, True)
    ]
    assert scores == [1, 0]


def test_metric_sees_test_row_in_optimize():
    result = optimize(lambda row, output: float(output == f"{row.input}x") * len(row.input) / 10)
    assert [row.score for row in result.rows] == [len(row.input) / 10 for row in result.rows]


@pytest.mark.parametrize(
    "make_metric",
    [
        ConstantMetric,
        lambda value: partial(scale_score, factor=value),
        lambda value: update_wrapper(partial(score_constant, value=value), score_constant),
        lambda value: lambda row, output: value,
        lambda value: lru_cache(lambda row, output: value),
    ],
    ids=["object", "partial", "wrapped partial", "closure", "cached closure"],
)
def test_cell_is_reused_only_when_metric_state_is_equal(make_metric):
    scores = [optimize(make_metric(value), out="run").score for value in (0.25, 0.5, 0.25)]
    assert scores == [25, 50, 25]
    assert len(hintmix.report("run").done) == 2


def test_cell_follows_metric_state_that_changed_after_load_task():
    metric, model = ConstantMetric(0.25), make_fake_model(respond_correctly)
    task = hintmix.load_task(make_word_task(), metric=metric)
    for metric.value in (0.25, 0.75, 0.25):
        result = hintmix.optimize(task, model, "zero-shot", framing="chat", out="run")
        assert result.score == 100 * metric.value


def test_cell_fails_when_metric_raises_stop_iteration():
    with pytest.raises(hintmix.HintmixError, match="StopIteration"):
        optimize(lambda row, output: next(iter(())))


def test_cell_is_not_reused_when_metric_cannot_be_hashed():
    model, state = make_fake_model(respond_correctly), threading.local()

    def score_state(row, output):
        return state.value if model.name else None

    for state.value in (0.25, 0.5):
        assert optimize(score_state, model, out="run").score == 100 * state.value
    assert len(model.engine.calls) == 1


def test_importable_function_has_same_cell_as_its_name(monkeypatch, tmp_path):
    write_module("user_metrics", "def score_half(row, output):\n    return 0.5\n")
    by_name = optimize("user_metrics:score_half")
    monkeypatch.syspath_prepend(tmp_path)
    from user_metrics import score_half

    assert optimize(score_half).summary.folder == by_name.summary.folder


def test_task_constructor_accepts_callable():
    task, model = make_word_task(metric=ConstantMetric(0.5)), make_fake_model(respond_correctly)
    assert hintmix.optimize(task, model, "zero-shot", framing="chat").score == 50


def test_report_rescores_with_callable():
    result = optimize("exact", out="run")
    [(_, cell)] = hintmix.report("run", metric=lambda row, output: len(row.input) / 10).done
    assert cell.score == pytest.approx(sum(len(row.input) for row in result.rows))


def test_saved_prompt_predicts_without_its_metric():
    optimize(ConstantMetric(0.5), out="run")
    prompt = hintmix.load_prompt("run/prompt.json").model_copy(update={"metric": "absent:metric"})
    assert prompt.predict(make_fake_model(respond_correctly), ["new"]) == ["newx"]
