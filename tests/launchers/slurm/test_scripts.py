"""Rendering of the sbatch scripts."""

import re
from pathlib import Path

from hintmix.launchers.slurm import scripts
from hintmix.launchers.slurm.profile import ClusterProfile

SETUP_WITHOUT_SECRETS = ['HF_TOKEN="$(cat t)"', "export HF_TOKEN HF_HUB_DISABLE_IMPLICIT_TOKEN=1"]
RAW_PROFILE = {
    "partition": "gpu",
    "account": "my project #2",
    "qos": "normal",
    "time": "1-12",
    "gpus": 2,
    "gpu_type": "a100",
    "memory": "64G",
    "max_running": 4,
    "directives": ["--constraint=80gb"],
    "setup": ["module load cuda"],
    "python": ["apptainer", "exec", "my image.sif", "python"],
}


def render_all_scripts(raw_profile):
    """Return the array scripts of the models `default` and `large`, and the report script."""
    profile, directory = ClusterProfile.parse(raw_profile), Path("/a/b/c")
    array_scripts = [
        scripts.render_array_script(
            profile, profile.resolve_model_resources(model), directory, "name", 0, 1
        )
        for model in ("default", "large")
    ]
    return [*array_scripts, scripts.render_report_script(profile, directory, "name")]


def test_render_array_script_matches_golden_file(monkeypatch):
    for name in scripts._FORWARDED_ENV_VARS:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HINTMIX_CACHE", "/scratch/my $cache")
    monkeypatch.setenv("HF_TOKEN", "must not appear")
    monkeypatch.chdir("/")
    profile = ClusterProfile.parse(RAW_PROFILE)
    script = scripts.render_array_script(
        profile,
        profile.resolve_model_resources("default"),
        Path("/runs/it's 100%/submissions/1"),
        job_name="hintmix-1-8",
        first_shard_index=8,
        shard_count=5,
    )
    assert script == Path(__file__).with_name("expected.sbatch").read_text()


def test_gpus_and_mem_per_gpu_directives_replace_gres_and_mem():
    directives = ["--gpus=2", "--mem-per-gpu=8G"]
    overrides = {
        "directives": directives,
        "setup": SETUP_WITHOUT_SECRETS,
        "models": {"large": {"gpus": 4, "memory": "9G"}},
    }
    options = [
        re.findall(r"SBATCH (--(?:mem|gres|gpus).*)", script)
        for script in render_all_scripts(RAW_PROFILE | overrides)
    ]
    assert options == [directives, ["--mem=9G", "--gres=gpu:a100:4"], ["--mem=2G"]]


def test_cpus_per_gpu_directive_replaces_cpus_per_task():
    raw_profile = {"directives": "--cpus-per-gpu=6", "models": {"large": {"cpus": 16}}}
    options = [
        re.findall(r"SBATCH --cpus-per-(.*)", script) for script in render_all_scripts(raw_profile)
    ]
    assert options == [["gpu=6"], ["task=16"], ["task=1"]]
