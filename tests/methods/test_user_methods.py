"""Users' own methods, named as `module:name` or passed as objects."""

import asyncio
import json
from pathlib import Path

import numpy as np
import pytest

import hintmix
from helpers.fakes import make_fake_model, make_word_task, respond_correctly
from helpers.plugins import METHOD_SOURCE, write_module
from hintmix import HintmixError, UsageError, methods
from hintmix.experiments.config import resolve_experiment

EMPTY_MIXTURE = methods.PromptMixture(experts=(methods.Expert(),))


@pytest.fixture(autouse=True)
def plugin_module(isolate_environment):
    write_module("user_plugins", METHOD_SOURCE)


def optimize(method, model=None, **options):
    model = model or make_fake_model(respond_correctly)
    return hintmix.optimize(make_word_task(), model, method, framing="chat", **options)


def test_optimize_runs_named_method_with_its_settings():
    result = optimize("user_plugins:METHOD", settings={"first_demos.count": 3}, out="run")
    assert (result.score, len(result.prompt.experts[0].demos)) == (100, 3)
    assert set(result.search["scores"]) == {1.0}
    assert result.summary.settings["first_demos"] == {"count": 3}
    [(_, stored)] = hintmix.report("run").done
    assert stored.method == "user_plugins:METHOD"
    assert "user_plugins:METHOD" in hintmix.render(hintmix.report("run"), "html")


def test_optimize_runs_bare_coroutine_function():
    assert optimize("user_plugins:use_no_prompt").prompt.experts == EMPTY_MIXTURE.experts


def test_cell_is_reused_until_method_source_changes():
    first = optimize("user_plugins:METHOD", out="run")
    model = make_fake_model(respond_correctly)
    assert optimize("user_plugins:METHOD", model, out="run") == first
    write_module("user_plugins", METHOD_SOURCE + "# edited\n")
    assert optimize("user_plugins:METHOD", model, out="run").summary.folder != first.summary.folder
    assert not model.engine.start_count
    table = hintmix.render(hintmix.report("run"), "markdown")
    assert "source \\#1" in table or "source #1" in table


def test_method_objects_get_distinct_cells_when_closures_differ():
    def make_method(instruction):
        async def search(context):
            return methods.PromptMixture(experts=(methods.Expert(instruction),))

        return methods.Method("A fixed instruction.", search)

    results = [optimize(make_method(text), out="run") for text in ("one", "two", "one")]
    assert [result.prompt.experts[0].instruction for result in results] == ["one", "two", "one"]
    assert len(hintmix.report("run").done) == 2


@pytest.mark.parametrize(
    ("method", "settings", "expected"),
    [
        ("absent_module:METHOD", {}, "method 'absent_module:METHOD'.*ModuleNotFoundError"),
        ("user_plugins:absent", {}, "method 'user_plugins:absent'.*AttributeError"),
        ("user_plugins:score_input_length", {}, "is a function. Expected a Method"),
        ("user_plugins:METHOD", {"first_demos.cuont": 2}, "Did you mean 'count'"),
        ("user_plugins:METHOD", {"first_demos.count": "many"}, "first_demos.count"),
        ("few-shot", {"first_demos.count": 2}, "Unknown setting 'first_demos'"),
    ],
)
def test_optimize_rejects_invalid_method_or_setting(method, settings, expected):
    with pytest.raises(UsageError, match=expected):
        optimize(method, settings=settings)


@pytest.mark.parametrize("section", ["ape", "vllm", "method"])
def test_optimize_rejects_section_name_in_use(section):
    write_module("user_plugins", METHOD_SOURCE.replace('"first_demos"', repr(section)))
    with pytest.raises(UsageError, match=f"section '{section}'"):
        optimize("user_plugins:METHOD")


async def embed_without_settings(context):
    context.embed_texts(["text"])


async def return_expert(context):
    return methods.Expert()


async def await_asyncio(context):
    await asyncio.sleep(0)


async def record_set(context):
    context.record_trace("rows", {1})


async def return_invalid_demo(context):
    return methods.PromptMixture(experts=(methods.Expert(demos=[methods.Demo("a", np.int64(1))]),))


async def return_string_as_hints(context):
    return methods.PromptMixture(experts=(methods.Expert(hints="abc"),))


async def return_other_encoder(context):
    expert = methods.Expert(demos=methods.make_demos(context.train))
    router = methods.NeighborRouter(encoder="other", count=1)
    return methods.PromptMixture(experts=(expert,), router=router)


async def score_unknown_framing(context):
    item = methods.EvaluationItem(methods.Expert(), context.validation, "chatt")
    await context.score_experts("", [item])


async def propose_with_negative_temperature(context):
    params = methods.SamplingParams(4, temperature=-1)
    await context.generate_proposals(
        "", str, [[1]], assistant_prefix="", sampling_params=params, seed_key=""
    )


@pytest.mark.parametrize(
    ("search", "error_type", "expected"),
    [
        (embed_without_settings, HintmixError, "Add EmbeddingSettings"),
        (return_expert, HintmixError, "Expected a PromptMixture"),
        (await_asyncio, TypeError, "only its search context"),
        (return_invalid_demo, UsageError, "must be strings"),
        (return_string_as_hints, UsageError, "hints must be a sequence of str"),
        (
            methods.Method("", return_other_encoder, settings=(methods.EmbeddingSettings,)),
            HintmixError,
            "encoder 'other'. Expected embedding.encoder",
        ),
        (score_unknown_framing, UsageError, "Did you mean 'chat'"),
        (propose_with_negative_temperature, UsageError, "temperature"),
        (methods.Method("", record_set, lambda _: [1]), UsageError, "list of stages"),
        (record_set, HintmixError, "'rows' is not valid JSON"),
    ],
)
def test_cell_fails_when_method_breaks_contract(search, error_type, expected, mock_encoder):
    mock_encoder(lambda _: [0])
    with pytest.raises(error_type, match=expected):
        optimize(search)


@pytest.mark.parametrize(
    "fields",
    [{"search": print}, {"estimate_cost": ()}, {"settings": methods.DemoSettings}],
    ids=lambda fields: next(iter(fields)),
)
def test_method_rejects_invalid_field(fields):
    with pytest.raises(UsageError, match=f"{next(iter(fields))} must be"):
        methods.Method("", **{"search": record_set} | fields)


def test_search_may_use_lists_generators_and_numpy_values():
    async def search(context):
        expert = methods.Expert("", ["hint"], list(methods.make_demos(context.train[:2])))
        items = (methods.EvaluationItem(expert, context.validation) for _ in range(2))
        history = [np.mean(await context.score_experts("", items), axis=1), "cut \ud83d"]
        context.record_trace("iterations", history)
        history.append(object())
        return methods.PromptMixture(experts=(expert,))

    assert optimize(search, out="run").search == {"iterations": [[1, 1], "cut ?"]}


def test_names_may_be_numpy_strings():
    experiment = resolve_experiment(
        ["starter"], {"methods": np.array(["zero-shot", "knn"]), "metric": np.str_("exact")}
    )
    assert (experiment.methods, experiment.metric) == (("zero-shot", "knn"), "exact")


def test_experiment_drops_section_when_its_method_is_replaced():
    Path("grid.toml").write_text(
        'tasks = "starter/tickets"\nmethods = "user_plugins:METHOD"\nsettings.first_demos.count = 5'
    )
    assert resolve_experiment(["grid.toml"], {}).settings.first_demos.count == 5
    replaced = resolve_experiment(["grid.toml"], {"methods": "few-shot"})
    assert "first_demos" not in replaced.settings.model_dump()


def test_optimize_command_runs_named_method(cli, server, words_file):
    arguments = ["--method", "user_plugins:METHOD", "--set", "first_demos.count=2", "--out", "run"]
    assert cli("optimize", words_file, *server.arguments, *arguments).exit_code == 0
    assert len(json.loads(Path("run/prompt.json").read_text())["experts"][0]["demos"]) == 2


def test_report_does_not_import_method_of_stored_cell():
    optimize("user_plugins:METHOD", out="run")
    write_module("user_plugins", "open('imported', 'w')")
    assert hintmix.render(hintmix.report("run", metric="f1"), "html")
    assert not Path("imported").exists()
