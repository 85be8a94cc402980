"""The manual's examples run, its links resolve, and its generated tables match the code."""

import re
import runpy
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from helpers.checkpoints import make_byte_tokenizer
from helpers.fakes import FakeEngine, make_word_task
from helpers.stored import FAST_SETTINGS, embed_text, respond
from hintmix import Diagnosis
from hintmix.data import loader
from hintmix.utils.resources import get_resource_path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def mock_dependencies(monkeypatch, tiny_model, mock_encoder, no_slurm):
    """Mock every model, and replace benchmarks that require a download with a small task."""

    def load_benchmark(suite, name):
        if suite.get_task_config(name).repo:
            return replace(make_word_task(20), name=f"{suite.name}/{name}")
        return original_load_benchmark(suite, name)

    original_load_benchmark = loader.load_benchmark
    monkeypatch.setattr(loader, "load_benchmark", load_benchmark)
    monkeypatch.setattr("hintmix.models.hub.resolve_model_directory", lambda *_, **__: tiny_model)
    monkeypatch.setattr("hintmix.utils.gpus.list_visible_gpus", list)
    monkeypatch.setattr(
        "hintmix.engines.transformers.engine.TransformersEngine",
        lambda *_: FakeEngine(respond, make_byte_tokenizer()),
    )
    diagnosis = Diagnosis(None, (), "transformers", "")
    monkeypatch.setattr("hintmix.cli.commands.doctor.run_diagnostics", lambda *_, **__: diagnosis)
    mock_encoder(embed_text)
    for name in ("tickets.csv", "new-tickets.csv"):
        shutil.copy(get_resource_path("benchmarks", "starter", "tickets.csv"), name)
    Path("mysite.toml").write_text("")


def add_test_arguments(arguments, server):
    """Extend the CLI `arguments` so that the command is fast and needs no cluster or server."""
    if arguments[0] == "submit":
        arguments.append("--dry-run")
    if arguments[0] in ("run", "submit"):
        arguments += [
            "--seeds=1",
            *(f"--set={key}={value}" for key, value in FAST_SETTINGS.items()),
        ]
    if "server" in arguments:
        arguments += [f"--set={key}={value}" for key, value in server.settings.items()]
    return arguments


def find_code_blocks(page):
    return re.findall(
        r"^```(sh|python|toml)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", [*filter(find_code_blocks, PAGES)], ids=lambda page: page.name)
def test_manual_examples_run(page, mock_dependencies, cli, server):
    """Write each code block that starts with `# FILENAME` to that file; run the rest in order."""
    steps, variables = [], {}
    for language, code in find_code_blocks(page):
        if filename_match := re.match(r"# (\S+\.(?:py|toml))\n", code):
            Path(filename_match[1]).write_text(code)
        else:
            assert language != "toml", "A TOML block must start with `# FILENAME.toml`."
            steps.append((language, code))
    for language, code in steps:
        if language == "python":
            exec(code, variables)
            continue
        for command in re.findall(r"(?:^|bin/|=1 )hintmix (.*)", code, re.MULTILINE):
            result = cli(*add_test_arguments(shlex.split(command, comments=True), server))
            assert result.exit_code == 0, (command, result.stderr)


def test_ci_runs_readme_test_command_verbatim():
    [command] = re.findall(r"^.*bin/pytest$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci" / "run").read_text()


@parametrize_pages
def test_manual_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@parametrize_pages
def test_generated_tables_are_up_to_date(page):
    refresh_page = runpy.run_path(str(ROOT / "docs" / "generate.py"))["refresh_page"]
    assert page.read_text() == refresh_page(page.read_text()), "Run python docs/generate.py."
