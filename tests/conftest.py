"""Fixtures and settings shared by all tests."""

import os
import shutil
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from helpers.checkpoints import SMALL_MODEL, save_checkpoint
from helpers.fakes import FakeEncoder, get_last_input, is_proposal
from helpers.servers import FakeCompletionsApi, run_http_server
from hintmix import UsageError
from hintmix.cli import main
from hintmix.embeddings import encoders
from hintmix.models import hub
from hintmix.utils import gpus

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[
        # Property tests that use tmp_path overwrite their files for each example.
        HealthCheck.function_scoped_fixture,
        # Whether this fires depends on the load of the machine, not on the test.
        HealthCheck.too_slow,
    ],
)
settings.load_profile("quick")

MAX_WORKER_COUNT = 2
MIRROR = Path(os.environ.get("HINTMIX_MIRROR") or Path(__file__).parents[2] / "shared" / "data")
# Triton reads this when it is imported. With a GPU, the same tests run the compiled kernels.
if not gpus.list_visible_gpus():
    os.environ.setdefault("TRITON_INTERPRET", "1")
os.environ |= {"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"}


def pytest_xdist_auto_num_workers():
    """Run serially where an engine takes a whole GPU or, as vLLM does, every core."""
    if gpus.list_visible_gpus() or find_spec("vllm"):
        return 0
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    return min(MAX_WORKER_COUNT, os.cpu_count() or 1)


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    """Prevent tests from writing to the checkout or the cache, and from downloading data."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HINTMIX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HINTMIX_MIRROR", str(MIRROR))
    monkeypatch.delenv("HINTMIX_API_KEY", raising=False)


@pytest.fixture
def no_slurm(monkeypatch, tmp_path):
    """Reduce PATH to bash, so that a test cannot reach a real Slurm cluster."""
    (bin_directory := tmp_path / "tools").mkdir()
    (bin_directory / "bash").symlink_to(shutil.which("bash"))
    monkeypatch.setenv("PATH", str(bin_directory))


@pytest.fixture
def mirror():
    if not MIRROR.is_dir():
        pytest.skip("requires benchmark data: set HINTMIX_MIRROR to the directory that contains it")
    return MIRROR


def require_model(name):
    """Download the model `name` and return the name. If that fails, skip the test except in CI."""
    try:
        hub.resolve_model_directory(name)
    except UsageError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    return name


@pytest.fixture(scope="session")
def small_model():
    return require_model(SMALL_MODEL)


@pytest.fixture(scope="session")
def second_model():
    return require_model("distilbert/distilgpt2")


@pytest.fixture(scope="session")
def real_encoder():
    return require_model("sentence-transformers/all-MiniLM-L6-v2")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def mock_encoder(monkeypatch):
    """Return a function that replaces every encoder with `embed_text(text) -> vector`."""

    def install_encoder(embed_text):
        monkeypatch.setattr(encoders, "load_encoder", lambda _: FakeEncoder(embed_text))

    return install_encoder


@pytest.fixture
def cli(monkeypatch, capsys):
    """Return a function that runs the CLI in-process and returns its exit code and output."""

    def run_cli(*arguments):
        capsys.readouterr()
        handlers = {
            signal_number: signal.getsignal(signal_number)
            for signal_number in (signal.SIGTERM, signal.SIGUSR2)
        }
        monkeypatch.setattr(sys, "argv", ["hintmix", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
        stdout, stderr = capsys.readouterr()
        return SimpleNamespace(exit_code=exit_info.value.code or 0, stdout=stdout, stderr=stderr)

    return run_cli


@pytest.fixture
def words_file(tmp_path):
    path = tmp_path / "words.csv"
    path.write_text("input,output\n" + "".join(f"word{n},word{n}x\n" for n in range(50)))
    return path


@pytest.fixture
def server(tiny_model):
    """Run a fake server that answers only even-numbered words correctly.

    Its `arguments` (CLI) and `settings` (Python API) attributes configure hintmix to use it.
    """

    def respond(prompt):
        if is_proposal(prompt):
            return f" try idea {sum(prompt.encode()) % 97}."
        word = get_last_input(prompt) if "Input:" in prompt else ""
        return f" {word}x\nInput:" if word[-1:] in tuple("02468") else " no idea"

    api = FakeCompletionsApi(respond)
    with run_http_server(api) as url:
        api.settings = {"server.url": url, "server.model": "tiny", "server.retries": 0}
        api.arguments = ["--model", tiny_model, "--engine", "server", "--framing", "completion"]
        for key, value in api.settings.items():
            api.arguments += ["--set", f"{key}={value}"]
        yield api
