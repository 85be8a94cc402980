"""End-to-end submissions to a real two-node Slurm cluster."""

import json
import os
import re
import signal
import subprocess
import threading
from collections import Counter
from pathlib import Path

import pytest

import hintmix
from helpers.fakes import is_proposal
from helpers.plugins import METHOD_SOURCE, write_module
from hintmix.results.heartbeat import read_heartbeats
from hintmix.results.run_directory import RunDirectory

pytestmark = pytest.mark.slurm


def list_statuses(run_directory):
    return [status for _, status in hintmix.status(run_directory)]


def count_states(run_directory):
    return Counter(status.state for status in list_statuses(run_directory))


def read_results(run_directory):
    """Return each cell's score, prompt and rows, after asserting that all cells are done."""
    report = hintmix.report(run_directory)
    assert (report.failed, report.missing) == ([], [])
    file_names = ("prompt.json", "rows.jsonl")
    return {
        cell.folder: [cell.score, *((directory / name).read_text() for name in file_names)]
        for directory, cell in report.done
    }


def read_shard_logs(run_directory):
    log_paths = sorted(Path(run_directory).glob("submissions/*/shards*.log"))
    return "".join(path.read_text() for path in log_paths)


def write_profile(extra_toml=""):
    Path("site.toml").write_text(f"gpus = 0\ncpus = 1\nshards = 1\n{extra_toml}")
    return "site.toml"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, slurm_conf, small_model, second_model, real_encoder):
    """An experiment file of 2 real models x 4 tasks x 2 seeds, and its results in one process."""
    directory = tmp_path_factory.mktemp("sweep")
    for name, compute_output in {"double": lambda n: 2 * n, "next": lambda n: n + 1}.items():
        rows = "".join(f"{n},{compute_output(n)}\n" for n in range(40))
        (directory / f"{name}.csv").write_text(f"input,output\n{rows}")
    experiment_path = directory / "sweep.toml"
    experiment_path.write_text(
        f'tasks = ["starter", "double.csv", "next.csv"]\n'
        f'models = ["{small_model}", "{second_model}"]\n'
        'methods = ["few-shot", "mop"]\nseeds = 2\ndtype = "float32"\nframing = "completion"\n'
        "train = 12\nvalidation = 3\ntest = 4\nmax_tokens = 5\n[settings]\n"
        "ape = { candidates = 2, demos = 2, max_tokens = 12 }\n"
        "mop = { max_experts = 3, region_rows = 2 }\n"
    )
    hintmix.run(experiment_path, out=directory / "local")
    expected_results = read_results(directory / "local")
    assert len(expected_results) == 32
    assert any(score for score, *_ in expected_results.values())
    return experiment_path, expected_results


def test_sweep_on_two_nodes_equals_local_run(cluster, cli, sweep, monkeypatch):
    experiment_path, expected_results = sweep
    command = ["submit", experiment_path, "--cluster", "local", "--out", "out"]
    with monkeypatch.context() as user_environment:
        for name in ("SBATCH_JOB_NAME", "SBATCH_OUTPUT", "SBATCH_TIMELIMIT", "SQUEUE_PARTITION"):
            user_environment.setenv(name, "user-value")
        assert cli(*command, "--shards", 2).exit_code == 0
        assert set(count_states("out")) <= {"running", "queued"}
        assert "No cell" in cli(*command).stdout
        assert len(list(Path("out/submissions").iterdir())) == 1
    cluster.wait_until_idle()
    assert read_results("out") == expected_results
    assert set(re.findall(r"on (n\d)", read_shard_logs("out"))) == {"n1", "n2"}
    assert len(json.loads(Path("out/report.json").read_text())) == 32
    assert "starter/tickets" in Path("out/report.txt").read_text()


def test_sweep_equals_local_run_after_requeue_cancellation_and_kill(cluster, sweep):
    experiment_path, expected_results = sweep
    hintmix.submit(experiment_path, cluster="local", out="out")
    interrupted_jobs = set()

    def find_started_job():
        """Return a job that has finished its first batch and has not been interrupted yet."""
        for status in set(list_statuses("out")):
            if status.state != "running" or status.job in interrupted_jobs:
                continue
            if status.log.is_file() and "requests" in status.log.read_text():
                return status.job
        return None

    interrupted_jobs.add(requeued_job := cluster.wait_until(find_started_job))
    cluster.run_command("scancel", "--batch", "--signal=USR2", requeued_job)
    interrupted_jobs.add(canceled_job := cluster.wait_until(find_started_job))
    cluster.run_command("scancel", canceled_job)
    killed_job = cluster.wait_until(find_started_job)
    cell_keys = {cell.folder for cell, status in hintmix.status("out") if status.job == killed_job}
    heartbeats = [heartbeat for _, heartbeat, _ in read_heartbeats(RunDirectory("out"))]
    [worker_pid] = [heartbeat.pid for heartbeat in heartbeats if heartbeat.cells & cell_keys]
    os.kill(worker_pid, signal.SIGKILL)
    cluster.wait_until_idle()

    failures = {status.job: status for status in list_statuses("out") if status.state == "failed"}
    assert set(failures) == {canceled_job, killed_job}
    assert "CANCELLED" in failures[canceled_job].cause
    assert "SIGKILL" in failures[killed_job].cause
    assert "Stopped by SIGTERM" in failures[canceled_job].log.read_text()
    assert re.search(f"job {requeued_job}, on n., restart 1", read_shard_logs("out"))
    assert "Missing: " in Path("out/report.txt").read_text()

    failed_count = count_states("out")["failed"]
    assert failed_count < 32
    assert (
        hintmix.submit(experiment_path, cluster="local", shards=2, out="out").sent == failed_count
    )
    cluster.wait_until_idle()
    assert read_results("out") == expected_results
    for journal_directory in Path("out/journal").iterdir():
        entries = [
            line
            for path in journal_directory.iterdir()
            for line in path.read_text().splitlines()[1:]
        ]
        request_keys = Counter(entry.split()[1] for entry in entries if "members" not in entry)
        assert max(request_keys.values()) == 1


def test_shard_isolates_failed_cell_and_preserves_special_characters(
    cluster, cli, server, words_file
):
    name = 'it\'s a "50%j" $HOME `id` #1; é'
    Path(name).mkdir()
    os.chdir(name)
    words_file.rename(f"{name}.csv")
    original_respond = server.respond
    server.respond = lambda prompt: (500, {}) if is_proposal(prompt) else original_respond(prompt)
    arguments = [f"{name}.csv", "--method", "zero-shot,ape", "--instruction", name, "--out", name]
    assert cli("submit", *arguments, *server.arguments, "--cluster", write_profile()).exit_code == 0
    cluster.wait_until_idle()

    assert f"Instruction: {name}\n" in "".join(server.prompts)
    status = json.loads(cli("status", name, "--json").stdout)
    assert (status["done"], status["failed"]) == (1, 1)
    assert "HTTP 500" in status["cells"][1]["cause"]
    assert "HTTP 500" in Path(status["cells"][1]["log"]).read_text()
    assert "HTTP 500" in cli("status", name).stdout
    assert f"{name}.csv, ape, seed 0: " in Path(name, "report.txt").read_text()


@pytest.fixture
def submit_slow_job(server, cli, words_file):
    """Submits a job whose requests each take 0.5 seconds until `disable_delay` is set."""
    disable_delay, original_respond = threading.Event(), server.respond

    def respond(prompt):
        disable_delay.wait(0.5)
        return original_respond(prompt)

    def submit_job(profile_toml):
        arguments = ["--method", "ape", "--out", "out", "--set", "server.concurrency=1"]
        arguments += ["--cluster", write_profile(profile_toml)]
        result = cli("submit", words_file, *server.arguments, *arguments)
        assert result.exit_code == 0, result.stderr
        return list_statuses("out")[0].job

    server.respond = respond
    submit_job.disable_delay = disable_delay
    return submit_job


def test_shard_fails_after_max_requeues(cluster, submit_slow_job):
    job_id = submit_slow_job("max_requeues = 1")
    for restart in (0, 1):
        cluster.wait_until(
            lambda restart=restart: read_shard_logs("out").count("loading") > restart
        )
        cluster.run_command("scancel", "--batch", "--signal=USR2", job_id)
    cluster.wait_until_idle()
    assert read_shard_logs("out").count("Requeueing.") == 1
    [status] = list_statuses("out")
    assert status.state == "failed"
    assert "max_requeues=1" in status.cause


@pytest.mark.parametrize("partition", ["gpu", "preempt"], ids=["requeue mode", "cancel mode"])
def test_shard_resumes_after_preemption(cluster, server, submit_slow_job, partition):
    submit_slow_job(f"partition = '{partition}'")
    cluster.wait_until(lambda: len(server.bodies) > 2)
    cluster.run_command(
        "sbatch", "--partition=urgent", "--nodes=2", "--output=/dev/null", "--wrap=true"
    )
    cluster.wait_until(lambda: "Stopped by" in read_shard_logs("out"))
    submit_slow_job.disable_delay.set()
    cluster.wait_until_idle()
    assert count_states("out") == {"done": 1}
    assert "restart 1" in read_shard_logs("out")


def test_submit_can_be_retried_after_sbatch_rejects_script(cluster, cli, server, words_file):
    arguments = ["submit", words_file, *server.arguments, "--method", "zero-shot", "--cluster"]
    result = cli(*arguments, write_profile("partition = 'absent'"))
    assert result.exit_code == 2
    assert "Invalid partition name" in result.stderr
    assert count_states("runs/words") == {"missing": 1}
    assert cli(*arguments, write_profile("setup = 'echo no such module; exit 3'")).exit_code == 0
    cluster.wait_until_idle()
    assert "no such module" in list_statuses("runs/words")[0].cause


def test_dry_run_script_can_be_submitted_manually(cluster, cli, server, words_file):
    arguments = ["--method", "zero-shot", "--cluster", write_profile(), "--dry-run"]
    script = cli("submit", words_file, *server.arguments, *arguments).stdout
    assert (cluster.run_command("squeue", "--noheader"), server.bodies) == ("", [])
    subprocess.run(["sbatch"], input=script, text=True, check=True)
    assert set(count_states("runs/words")) <= {"running", "queued"}
    cluster.wait_until_idle()
    assert count_states("runs/words") == {"done": 1}


def test_each_shard_runs_once_when_count_exceeds_max_array_size(
    cluster, server, tiny_model, words_file
):
    data_paths = [Path(f"{index}.csv") for index in range(5)]
    for path in data_paths:
        path.write_text(words_file.read_text())
    options = {"models": tiny_model, "engine": "server", "settings": server.settings}
    options |= {"methods": "zero-shot", "seeds": 500, "shards": 2500, "dry_run": True}
    profile_path = write_profile("python = 'echo'")
    *array_scripts, _ = hintmix.submit(
        data_paths, cluster=profile_path, out="out", **options
    ).scripts
    assert len(array_scripts) == 3

    shard_indices = []
    for script in array_scripts:
        cluster.run_command("sbatch", "--test-only", script)
        last_index = re.search(r"--array=0-(\d+)", script.read_text())[1]
        loop = f'for SLURM_ARRAY_TASK_ID in {{0..{last_index}}}; do (. "$0"); done'
        output = cluster.run_command("bash", "-c", loop, script)
        shard_indices += re.findall(r"hintmix work .* (\d+)\n", output)
    assert sorted(map(int, shard_indices)) == list(range(2500))
    shards = json.loads((array_scripts[0].parent / "submission.json").read_text())["shards"]
    assert len({cell["folder"] for shard in shards for cell in shard["cells"]}) == 2500


def test_jobs_run_user_method_and_metric(cluster, cli, server, words_file):
    write_module("user_plugins", METHOD_SOURCE)
    Path("site.toml").write_text("gpus = 0\ncpus = 1\nshards = 2\n")
    arguments = [words_file, *server.arguments, "--seeds=2", "--set=first_demos.count=2"]
    arguments += ["--method=user_plugins:METHOD", "--metric=user_plugins:score_input_length"]
    assert cli("submit", *arguments, "--cluster=site.toml", "--out=slurm").exit_code == 0
    cluster.wait_until_idle()
    assert cli("run", *arguments, "--out=local").exit_code == 0
    slurm_scores, local_scores = (
        {cell.folder: cell.score for _, cell in hintmix.report(name).done}
        for name in ("slurm", "local")
    )
    assert len(slurm_scores) == 2
    assert slurm_scores == local_scores
    assert "user_plugins:METHOD" in Path("slurm/report.txt").read_text()
