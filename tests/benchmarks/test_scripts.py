"""Smoke tests of the scripts in benchmarks/, at tiny sizes. No test asserts on a timing."""

import importlib.util
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from threadpoolctl import threadpool_limits

import hintmix
from helpers.checkpoints import make_byte_tokenizer
from helpers.fakes import FakeEngine, get_last_input, make_word_task
from hintmix.core.prompt import Expert
from hintmix.experiments.options import CellOptions
from hintmix.models import hub

BENCHMARKS_DIRECTORY = Path(__file__).parents[2] / "benchmarks"
SCRIPT_PATHS = sorted(
    path.relative_to(BENCHMARKS_DIRECTORY).as_posix() for path in BENCHMARKS_DIRECTORY.rglob("*.py")
)
OPTIONAL_PACKAGES = {"dspy", "gepa", "triton"}


def respond(prompt):
    """Answer even-numbered words correctly, and any other prompt with a fixed sentence."""
    text = get_last_input(prompt) if "Input: " in prompt else ""
    return f" {text}x\n" if text.endswith(tuple("02468")) else " Add a letter.\n"


def parse_table(output):
    """Return the body rows of the Markdown table in `output`, as lists of values."""
    lines = [line for line in output.splitlines() if line.startswith("|")]
    return [[value.strip() for value in line.split("|")[1:-1]] for line in lines[2:]]


@pytest.fixture
def import_script(monkeypatch):
    """Return a function that imports a script. Its measurements then run in this process."""

    def import_module(relative_path):
        path = BENCHMARKS_DIRECTORY / relative_path
        monkeypatch.syspath_prepend(path.parent)
        spec = importlib.util.spec_from_file_location(f"benchmark_{path.stem}", path)
        module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except ModuleNotFoundError as error:
            if error.name not in OPTIONAL_PACKAGES:
                raise
            pytest.skip(f"requires {error.name}")
        module.run_isolated = lambda function, *arguments: function(*arguments)
        module.pin_to_one_core = lambda: None
        return module

    return import_module


@pytest.fixture
def run_main(monkeypatch, capsys, tiny_model, mock_encoder):
    """Return a function that calls a script's `main` and returns its standard output.

    Every model is the tiny checkpoint, and every task that requires a download is the word task.
    """

    def load_task(name, **options):
        if isinstance(name, str) and name.startswith(("ii/", "bbii/", "bbh/", "cot/")):
            return make_word_task(400)
        return original_load_task(name, **options)

    def call_main(script, command_line=""):
        monkeypatch.setattr(sys, "argv", [script.__file__, *command_line.split()])
        script.main()
        return capsys.readouterr().out

    original_load_task = hintmix.load_task
    monkeypatch.setattr(hintmix, "load_task", load_task)
    monkeypatch.setattr(hub, "resolve_model_directory", lambda *_, **__: tiny_model)
    monkeypatch.setattr("hintmix.utils.gpus.list_visible_gpus", list)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # Otherwise joblib needs tools on PATH.
    mock_encoder(lambda text: [len(text) % 2, sum(text.encode()) % 3, 1])
    # Thread pools only slow down such small inputs, especially on a busy machine.
    with threadpool_limits(1):
        yield call_main


@pytest.fixture
def fake_engine(monkeypatch):
    """Replace the transformers engine with a `FakeEngine`, and return it."""
    engine = FakeEngine(respond, make_byte_tokenizer())
    monkeypatch.setattr("hintmix.engines.transformers.engine.TransformersEngine", lambda *_: engine)
    return engine


@pytest.fixture
def tiny_shape(monkeypatch):
    """Reduce every model shape in `random_models` to one small layer."""
    monkeypatch.syspath_prepend(BENCHMARKS_DIRECTORY / "speed")
    shapes = importlib.import_module("random_models").SHAPES
    for name in shapes:
        monkeypatch.setitem(shapes, name, (64, 64, 1, 2, 1))


@pytest.mark.parametrize("relative_path", SCRIPT_PATHS)
def test_script_imports(import_script, relative_path):
    assert import_script(relative_path).__doc__


def test_run_all_names_existing_scripts():
    lines = (BENCHMARKS_DIRECTORY / "speed" / "run-all").read_text().splitlines()
    paths = {f"speed/{line.split()[1]}.py" for line in lines if line.startswith("run_benchmark ")}
    assert paths
    assert paths <= set(SCRIPT_PATHS)


def test_components_reports_every_comparison(import_script, run_main, fake_engine):
    script = import_script("auto/components.py")
    script.CellOptions = lambda **_: CellOptions(train=10, validation=4)
    rows = parse_table(run_main(script, "--tasks starter/tickets --rows 4"))
    assert [tuple(row[:2]) for row in rows] == script.COMPARISONS


def test_savings_counts_every_framing_and_demo_count(import_script, run_main, fake_engine):
    script = import_script("shortcuts/savings.py")
    script.TASKS, script.ROW_COUNT = ["ii/antonyms"], 1
    output = run_main(script)
    assert "exact, standard: {'requests': 8," in output
    assert "drafts, 3 demos: {'requests': 4," in output


def test_compare_runs_both_peers_through_model_client(
    import_script, run_main, fake_engine, monkeypatch
):
    def run_stub_optimizer(client, token_budget=None):
        expert = Expert(client.generate_proposal("Propose.", "", "\n"))
        client.generate_outputs(expert, [row.input for row in client.data.validation])
        return expert

    for name in ("gepa", "mipro"):
        adapter = SimpleNamespace(**{f"run_{name}": run_stub_optimizer})
        monkeypatch.setitem(sys.modules, f"{name}_adapter", adapter)
    output = run_main(import_script("peers/compare.py"), "--tasks ii/antonyms")
    assert [row[0] for row in parse_table(output)] == ["ii/antonyms", "Mean"]
    assert "auto minus GEPA" in output


def test_sweep_counts_engine_requests(import_script, run_main, fake_engine):
    script = import_script("speed/sweep.py")
    command_line = "--variants hintmix --tasks ii/antonyms --seeds 1 --train 8 --validation 4"
    [row] = parse_table(run_main(script, f"{command_line} --test 2 --set ape.candidates=2"))
    warmup_count = len(script.WARMUP_WORKLOAD.prompts)
    assert row[3] == f"{len(fake_engine.requests) - warmup_count:,}"


def test_engines_runs_every_workload(import_script, run_main, fake_engine):
    command_line = "--tasks ii/antonyms --rows 1 --workloads joint-search knn gsm8k"
    script = import_script("speed/engines.py")
    rows = parse_table(run_main(script, f"{command_line} --peers hintmix-no-kernels"))
    assert [row[2] for row in rows] == ["24", "2", "2", "24"]


def test_overhead_counts_requests_and_journal_entries(import_script, run_main):
    script = import_script("speed/overhead.py")
    script.VALIDATION_ROW_COUNTS, script.CANDIDATE_COUNT, script.JOURNAL_ENTRY_COUNT = [4], 2, 5
    *search_rows, journal_row = parse_table(run_main(script))
    assert len(search_rows) == 3
    assert all(int(row[1]) > 100 for row in search_rows)  # There are 100 test rows.
    assert journal_row[1] == "5"


def test_data_files_loads_every_format_and_predicts(import_script, run_main):
    script = import_script("speed/data_files.py")
    script.LOAD_ROW_COUNT, script.PREDICTION_ROW_COUNTS = 30, [3]
    assert [row[1] for row in parse_table(run_main(script))] == ["30", "30", "30", "30", "3"]


def test_commands_runs_every_case(import_script, run_main, fake_engine, cli, no_slurm):
    exit_codes = []
    script = import_script("speed/commands.py")
    grid = 'tasks = ["starter/tickets"]\nmodels = ["a.toml", "b.toml"]\ntrain = 8\ntest = 2'
    script.GRIDS = {"small": f'{grid}\nmethods = ["few-shot", "ape"]'}
    script.TASK_ROW_COUNTS = {"small": 30}
    script.run_cli = lambda command_line: exit_codes.append(cli(*command_line.split()).exit_code)
    run_main(script)
    assert exit_codes == [0] * 13


def test_host_time_runs_every_greedy_workload(import_script, run_main, tiny_shape, monkeypatch):
    def build_small_workload(name, run_index):
        workload = build_workload(name, run_index)
        return replace(workload, prompts=workload.prompts[:2], max_tokens=2)

    script = import_script("speed/host_time.py")
    build_workload, script.build_workload = script.build_workload, build_small_workload
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    rows = parse_table(run_main(script, "--repeats 1"))
    assert [row[0] for row in rows] == ["joint-short", "joint-long", "knn", "gsm8k"]


def test_matrix_rate_times_random_model(import_script, run_main, tiny_shape):
    script = import_script("speed/matrix_rate.py")
    script.measure_matrix_rates = lambda _: (1e12, 1e12)
    command_line = "--shapes smollm2-135m --workloads knn --max-requests 2 --repeats 1"
    rows = parse_table(run_main(script, f"{command_line} --engines hintmix-torch-attention"))
    assert [(row[1], row[3]) for row in rows] == [("knn", "2")]


def test_small_calls_generates_only_token_zero(import_script, run_main, tiny_shape, monkeypatch):
    def record_completions(consume_stream):
        completions.extend(completion for _, completion in consume_stream())
        return 1.0

    completions = []
    script = import_script("speed/small_calls.py")
    script.measure_seconds, script._REPEAT_COUNT = record_completions, 1
    script._TOKEN_ID_LIMIT = 256
    # The torch backend needs no kernel compilation.
    load_model = partial(script.random_models.load_random_model, attention_backend="torch")
    monkeypatch.setattr(script.random_models, "load_random_model", load_model)
    assert len(parse_table(run_main(script, "--counts 5"))) == 2
    token_text = make_byte_tokenizer().decode([0])
    assert {completion.text for completion in completions} == {token_text, token_text * 6}
