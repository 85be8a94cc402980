"""`prepare` downloads and validates everything, so that `run` works offline."""

import os
import subprocess
import sys

import hintmix
from helpers.checkpoints import save_checkpoint
from helpers.servers import run_http_server
from hintmix.data.benchmarks import downloads
from hintmix.engines.transformers.engine import TransformersEngine

# Runs the CLI with an audit hook that logs and blocks every DNS lookup and connection.
OFFLINE_CLI_SCRIPT = """
import sys
def block_network(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        print("NETWORK", event, arguments, file=sys.stderr)
        raise OSError("no network")
sys.addaudithook(block_network)
from hintmix.cli import main
main()
"""


def run_cli_offline(*arguments, **environment):
    command = [sys.executable, "-c", OFFLINE_CLI_SCRIPT, *map(str, arguments)]
    base_environment = {
        name: value for name, value in os.environ.items() if name != "HINTMIX_MIRROR"
    }
    return subprocess.run(
        command, capture_output=True, text=True, env=base_environment | environment
    )


def test_prepared_run_opens_no_connection(cli, mirror, small_model, real_encoder, monkeypatch):
    def serve_mirror_file(request, _):
        _, owner, repo, _commit, path = request.path.split("/", 4)
        return 200, (mirror / owner / repo / path).read_bytes()

    arguments = ["ii/sum", "superni/mathdataset_answer_generation", "--model", small_model]
    arguments += ["--method", "knn", "--train", 10, "--validation", 1, "--test", 2]
    monkeypatch.delenv("HINTMIX_MIRROR")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with run_http_server(serve_mirror_file) as url:
        monkeypatch.setattr(downloads, "GITHUB_RAW_URL", url)
        assert cli("prepare", *arguments).exit_code == 0
    result = run_cli_offline("run", *arguments, "--framing", "completion", "--out", "out")
    assert result.returncode == 0, result.stderr
    assert "NETWORK" not in result.stderr
    assert [cell.metric for _, cell in hintmix.report("out").done] == ["exact", "rouge-l"]


def test_unprepared_offline_run_lists_all_missing_resources(tmp_path):
    arguments = ["run", "ii", "cot", "--model", "smollm2-135m", "--model", "qwen3-8b"]
    empty_directory = str(tmp_path / "empty")
    result = run_cli_offline(*arguments, HF_HOME=empty_directory, HF_HUB_CACHE=empty_directory)
    assert result.returncode == 2
    assert "31 inputs are missing" in result.stderr
    for name in ("antonyms.json", "MultiArith.json", "135M-Instruct", "Qwen3-8B", "MiniLM"):
        assert name in result.stderr
    # A failed host is not retried for each file, which would cost one timeout per file.
    assert result.stderr.count("NETWORK") <= 4


def test_prepare_checks_context_length_without_loading_weights(
    cli, tmp_path, words_file, monkeypatch
):
    monkeypatch.delattr(TransformersEngine, "__init__")
    monkeypatch.setattr("hintmix.embeddings.encoders.load_encoder", lambda _: None)
    directory = save_checkpoint(tmp_path / "model", max_position_embeddings=250)
    words_file.write_text("input,output\n" + "".join(f"{n} {'long ' * 50},a\n" for n in range(50)))
    [estimate] = hintmix.prepare(words_file, models=directory, methods="few-shot")
    assert (estimate.train, estimate.test, estimate.overlong_rows, estimate.drops_demos) == (
        30,
        10,
        10,
        True,
    )
    assert (
        "exceed the context length"
        in cli("prepare", words_file, "--model", directory, "--method", "few-shot").stdout
    )

    save_checkpoint(directory, template="{{ raise_exception('broken') }}")
    result = cli("prepare", words_file, "--model", directory, "--method", "few-shot")
    assert (result.exit_code, "chat template failed: broken" in result.stderr) == (2, True)
    assert "starter/tickets" in cli("prepare", "starter").stdout
