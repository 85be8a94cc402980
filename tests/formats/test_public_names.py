"""Every name that the manual of release 0.3.0 shows to users must keep working.

Names are only ever added here. Stored field names are pinned by test_release_pins.py.
"""

import inspect
import json
import re
from operator import attrgetter
from pathlib import Path

import pytest

import hintmix
from helpers import stored

pytestmark = pytest.mark.usefixtures("no_slurm")

# The parameters of each callable, in positional order where the manual implies one.
POSITIONAL_PARAMETERS = {
    "load_model": "name engine dtype settings",
    "load_task": "source",
    "load_prompt": "path encoder",
    "optimize": "task model method seed",
    "predict": "prompt file model",
    "score": "output answers metric",
    "run": "targets",
    "prepare": "targets",
    "submit": "targets",
    "status": "folder",
    "report": "folders",
    "transfer": "folder models",
    "render": "report format table",
    "Model.generate": "self prompts max_tokens stop",  # The manual calls `prompts` "texts".
    "Model.close": "self",
    "Prompt.predict": "self model inputs",
    "Prompt.messages": "self text",  # The manual calls `text` "input".
    "Prompt.save": "self path",
}
KEYWORD_PARAMETERS = {
    "load_task": "instruction input output metric test answer_separator",
    "optimize": "budget compare out",
    "predict": "out",
    "run": "out",
    "report": "metric scoring",
}
CLASSES = ("Model", "Task", "Result", "Prompt", "Report", "UsageError", "HintmixError")
RESULT_ATTRIBUTES = (
    "score",
    "prompt",
    "rows",
    "summary.tokens",
    "verdict.advice",
    "prompt.framing",
)
OPTIMIZE_OPTIONS = {
    "train": 6,
    "validation": 3,
    "test": 3,
    "framing": "chat",
    "scoring": "published",
    "max_tokens": 16,
    "multiline": True,
    "settings": {"demos.count": 2},
}
EXPERIMENT_OPTIONS = OPTIMIZE_OPTIONS | {
    "models": ["one"],
    "methods": ["zero-shot"],
    "seeds": 1,
    "input": "input",
    "output": "output",
    "answer_separator": ";",
    "test_file": "held_out.csv",
    "instruction": "Add an x.",
    "metric": "exact",
    "engine": "transformers",
    "dtype": "float32",
}
OPTION_VALUES = {
    "framing": "auto completion chat prefill turns",
    "scoring": "standard published",
    "engine": "auto vllm transformers server",
    "dtype": "auto float32 bfloat16 float16",
}
SETTING_VALUES = {
    "auto.without": "likelihood coverage routed nearest framings proposals hints expert-hints",
    "auto.also": "merged-hints expert-proposals",
    "autohint.strategies": "random random-balanced clustering",
}
COMMAND_OPTIONS = {
    "optimize": """
        --model --out --method --budget --seed --quiet --train --validation --test --input --output
        --answer-separator --test-file --instruction --framing --max-tokens --multiline --metric
        --scoring --engine --dtype --set
    """,
    "predict": "--model --out --input --encoder --quiet --engine --dtype --set",
    "run": """
        --out --shard --quiet --model --method --seeds --train --validation --test --input --output
        --answer-separator --test-file --instruction --framing --max-tokens --multiline --metric
        --scoring --engine --dtype --set
    """,
    "submit": """
        --out --cluster --shards --dry-run --model --method --seeds --train --validation --test
        --input --output --answer-separator --test-file --instruction --framing --max-tokens
        --multiline --metric --scoring --engine --dtype --set
    """,
    "prepare": """
        --model --method --seeds --train --validation --test --input --output --answer-separator
        --test-file --instruction --framing --max-tokens --multiline --metric --scoring --engine
        --dtype --set
    """,
    "status": "--json",
    "report": "--format --table --against --by-task --metric --scoring --prompts",
    "transfer": "--model --method --metric --quiet --engine --dtype --set",
    "show": """
        --split --seed --json --train --validation --test --input --output --answer-separator
        --test-file
    """,
    "list": "",
}
LISTED_NAMES = {
    "settings": """
        model.revision model.context model.thinking model.thinking_tokens model.thinking_tags
        model.trust_remote_code transformers.device transformers.batch_tokens transformers.cache_gb
        vllm.* server.url server.model server.concurrency server.retries server.timeout
        shortcuts.stop_early shortcuts.drop_candidates demos.count embedding.encoder
        embedding.kmeans ape.candidates ape.demos ape.temperature ape.top_p ape.max_tokens
        ape.template ape.opening mop.alpha mop.min_experts mop.max_experts mop.region_rows
        mop.repeat_demos autohint.iterations autohint.errors autohint.candidates autohint.strategies
        autohint.sizes autohint.clusters autohint.weights autohint.screen_rows autohint.finalists
        autohint.temperature autohint.top_p autohint.max_tokens autohint.hint_template
        autohint.hint_opening autohint.example_template autohint.summary_template
        autohint.summary_opening auto.budget auto.demo_factor auto.tolerance auto.without auto.also
        framing.rows layout.instruction layout.input layout.output layout.hint layout.later_hint
    """,
    "experiments": """
        auto-held-out autohint-table1 autohint-table2 autohint-table3 mop-table13 mop-table2
        mop-table7 quickstart small-autohint small-mop-cot small-mop-ii small-mop-superni
        small-sizes
    """,
    "models": """
        gemma-3-12b gemma-3-4b gemma-4-31b-thinking gemma-4-31b gemma-4-e4b llama-3.1-8b
        llama-3.2-3b llama-3.3-70b ministral-8b mistral-7b olmo-2-7b olmo-3-7b-thinking olmo-3-7b
        phi-4-mini phi-4 qwen2.5-7b qwen3-32b-thinking qwen3-32b qwen3-4b qwen3-8b-thinking qwen3-8b
        qwen3.5-27b qwen3.5-9b-thinking qwen3.5-9b smollm2-1.7b smollm2-135m smollm2-360m
        smollm3-3b-thinking smollm3-3b
    """,
    "methods": """
        zero-shot few-shot knn ape ape-demos ape-centroids mop autohint autohint-few-shot auto
    """,
    "metrics": "exact f1 set contains choice number rouge-l",
    "tasks": """
        starter/tickets starter/conversions ii/antonyms bbii/navigate superni/conala_calculate_mean
        cot/gsm8k bbh/snarks
    """,
    "clusters": "default",
}
SUITE_KEYS = """
    format repo commit file rows test instructions sha256 instruction input output answer_after
    metric labels sizes most_demos max_tokens multiline passage reversible decimals
    has_published_rule
"""
PROFILE = """
partition = "gpu"
account = "my-project"
qos = "normal"
time = "04:00:00"
gpus = 0
gpu_type = "a100"
cpus = 8
memory = "64G"
directives = ["--mail-type=FAIL"]
shards = 8
max_running = 4
max_array_size = 1001
warning_seconds = 120
max_requeues = 5
setup = ["module load cuda/13"]
python = ["python"]
models.one.memory = "200G"
report.partition = "cpu"
"""


@pytest.fixture(autouse=True)
def mock_models(words_file, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    Path("held_out.csv").write_text("input,output\na,ax\nb,bx\nc,cx\n")
    with stored.mock_dependencies():
        yield


def get_parameters(name):
    return inspect.signature(attrgetter(name)(hintmix)).parameters


def split_names(output):
    return set(re.findall(r"[\w./*-]+", re.sub(r"\x1b\[[\d;]*m", "", output)))


@pytest.mark.parametrize("name", POSITIONAL_PARAMETERS)
def test_function_keeps_its_parameters(name):
    parameters, expected = get_parameters(name), POSITIONAL_PARAMETERS[name].split()
    assert list(parameters)[: len(expected)] == expected
    assert {parameters[key].kind for key in expected} == {inspect.Parameter.POSITIONAL_OR_KEYWORD}
    assert set(KEYWORD_PARAMETERS.get(name, "").split()) <= parameters.keys()


def test_package_exports_the_names():
    functions = {name for name in POSITIONAL_PARAMETERS if "." not in name}
    assert {*CLASSES, *functions} <= set(hintmix.__all__)
    assert all(inspect.isclass(getattr(hintmix, name)) for name in CLASSES)
    assert issubclass(hintmix.UsageError, hintmix.HintmixError)


def test_optimize_accepts_its_options_and_returns_the_attributes():
    task = hintmix.load_task("words.csv", instruction="Add an x.")
    assert isinstance(task, hintmix.Task)
    with stored.make_named_model("one") as model:
        assert model.generate(["Input: a"], max_tokens=8, stop=["\n"]) == [" no"]
        result = hintmix.optimize(task, model, "few-shot", compare=True, **OPTIMIZE_OPTIONS)
        assert isinstance(result, hintmix.Result)
        assert all(attrgetter(*RESULT_ATTRIBUTES)(result))
        result.prompt.save("prompt.json")
        prompt = hintmix.load_prompt("prompt.json")
        assert isinstance(prompt, hintmix.Prompt)
        assert prompt.predict(model, ["new"]) == ["newx"]
        assert prompt.messages("new")[-1].keys() == {"role", "content"}
        assert hintmix.predict(prompt, "held_out.csv", model, out="labelled.csv") == {"": 3}
    assert Path("labelled.csv").read_text().startswith("input,output,prediction,prediction_note")


def test_run_accepts_its_options_and_returns_the_attributes(cli):
    report = hintmix.run("words.csv", out="grid", **EXPERIMENT_OPTIONS)
    assert isinstance(report, hintmix.Report)
    assert (len(report.done), report.failed, report.missing) == (1, [], [])
    assert len(hintmix.status("grid")) == 1
    for format in ("table", "json", "csv", "markdown", "latex", "html"):
        assert cli("report", "grid", "--format", format).exit_code == 0


def test_render_accepts_its_tables():
    grid = {"models": ["one", "two"], "methods": ["zero-shot", "ape"]}
    hintmix.run("words.csv", out="grid", **EXPERIMENT_OPTIONS | grid)
    report = hintmix.transfer("grid")
    for table in ("scores", "differences", "leaderboard", "transfer"):
        assert json.loads(hintmix.render(report, "json", table))


def test_experiment_file_accepts_its_keys():
    keys = EXPERIMENT_OPTIONS | {"tasks": ["words.csv"], "summary": "", "extends": "quickstart"}
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items() if key != "settings"]
    lines += ["settings.mop.alpha = 0.05"]
    lines += ['reference."words.csv".mop = { score = 83.0, deviation = 1.87 }']
    Path("experiment.toml").write_text("\n".join(lines))
    assert hintmix.prepare("experiment.toml")


def test_options_and_settings_accept_their_values():
    for key, values in OPTION_VALUES.items():
        for value in values.split():
            assert hintmix.prepare("words.csv", **{key: value})
    settings = {key: values.split() for key, values in SETTING_VALUES.items()}
    assert hintmix.prepare("words.csv", settings=settings)


def test_cluster_profile_accepts_its_keys():
    Path("site.toml").write_text(PROFILE)
    hintmix.submit("words.csv", out="grid", cluster="site.toml", dry_run=True, **EXPERIMENT_OPTIONS)
    assert list(Path("grid").glob("submissions/*/*.sbatch"))


@pytest.mark.parametrize("key", SUITE_KEYS.split())
def test_suite_file_recognizes_the_key(key):
    """The value is invalid for every key, so the error must be about the value, not the key."""

    def get_error_message(name):
        Path("suite.toml").write_text(f"[tasks.words]\n{name} = -1")
        with pytest.raises(hintmix.UsageError) as error:
            hintmix.load_task("suite.toml/words")
        return str(error.value)

    assert re.search(r"Unknown [\w ]+ 'no_such_key'", get_error_message("no_such_key"))
    assert not re.search(rf"Unknown [\w ]+ '{key}'", get_error_message(key))


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_command_keeps_its_options(cli, command):
    result = cli(command, "--help")
    assert result.exit_code == 0
    assert set(COMMAND_OPTIONS[command].split()) - split_names(result.stdout) == set()


@pytest.mark.parametrize("listing", LISTED_NAMES)
def test_listing_keeps_its_names(cli, listing):
    lines = cli("list", listing).stdout.splitlines()
    first_column = {line.split()[0] for line in lines if line.strip()}
    assert set(LISTED_NAMES[listing].split()) - first_column == set()
