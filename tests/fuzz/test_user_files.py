"""Fuzz the files that users write: each must give a result or a `HintmixError`."""

import io
import subprocess
import zipfile
from pathlib import Path

import pytest

import hintmix
from helpers.fuzzing import (
    corrupt_bytes,
    corrupt_json,
    corrupt_json_lines,
    corrupt_toml,
    generate_case_rngs,
)
from helpers.stored import OPTIONS, make_named_model
from hintmix.data.benchmarks.suites import TaskConfig
from hintmix.data.splits import split_task
from hintmix.data.tables.writers import get_writer
from hintmix.experiments.config import Experiment
from hintmix.launchers.slurm.profile import ClusterProfile

EXTENSIONS = ("csv", "tsv", "json", "jsonl", "parquet", "xlsx")


def corrupt_workbook(rng, content):
    """Corrupt the ZIP archive `content` itself, or one of its members, usually the sheet."""
    if rng.random() < 0.3:
        return corrupt_bytes(rng, content)
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(buffer, "w") as output:
        target_name = rng.choice([*source.namelist(), *["xl/worksheets/sheet1.xml"] * 9])
        for name in source.namelist():
            member = source.read(name)
            output.writestr(name, corrupt_bytes(rng, member) if name == target_name else member)
    return buffer.getvalue()


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_load_task_and_predict_do_not_crash_on_corrupt_data_file(fuzz_recorder, extension):
    path, model = Path(f"data.{extension}"), make_named_model("one")
    rows = [(index, f"{index}, so", ("even", "odd")[index % 2]) for index in range(8)]
    valid_file = io.BytesIO()
    get_writer(path)(valid_file, ["id", "text", "label"], rows, None)
    corruptors = {"json": corrupt_json, "jsonl": corrupt_json_lines, "xlsx": corrupt_workbook}
    corrupt_content = corruptors.get(extension, corrupt_bytes)
    for rng in generate_case_rngs(60):
        content = corrupt_content(rng, valid_file.getvalue())
        path.write_bytes(content)
        with fuzz_recorder.record_case(content):
            assert split_task(hintmix.load_task(path), 0).test
        with fuzz_recorder.record_case(content):
            output_path = Path(f"out.{rng.choice(EXTENSIONS)}")
            hintmix.predict("optimized/prompt.json", path, model, out=output_path, progress=False)
            output_path.unlink()
    fuzz_recorder.assert_no_crashes()


def test_prepare_does_not_crash_on_corrupt_experiment_file(fuzz_recorder):
    grid = {"tasks": "parity.csv", "models": "one", "methods": ["mop", "autohint", "auto"]}
    valid_config = Experiment.parse(grid | OPTIONS | {"settings": {}}).model_dump(mode="json")
    valid_config |= {"extends": "mop-table2", "reference": {"parity.csv": {"mop": {"score": 1}}}}
    for rng in generate_case_rngs(150):
        # Most keys are under `settings`. Omit it in some cases so the others get corrupted too.
        config = valid_config if rng.random() < 0.6 else valid_config | {"settings": {}}
        content = corrupt_toml(rng, config)
        Path("mine.toml").write_bytes(content)
        with fuzz_recorder.record_case(content):
            assert hintmix.prepare("mine.toml")
    fuzz_recorder.assert_no_crashes()


def test_run_does_not_crash_on_corrupt_suite_file(fuzz_recorder):
    task_config = TaskConfig(
        format="table", rows="{file}.csv", file="parity", labels=["even", "odd"], decimals=1
    )
    defaults = task_config.model_dump(mode="json") | {"passage": "(.)"}
    for rng in generate_case_rngs(150):
        content = corrupt_toml(rng, {"defaults": defaults, "tasks": {"one": {}}})
        Path("mine.toml").write_bytes(content)
        with fuzz_recorder.record_case(content):
            report = hintmix.run("mine.toml", models="one", methods="few-shot", progress=False)
            assert not report.failed, report.failed
    fuzz_recorder.assert_no_crashes()


def test_submit_does_not_crash_on_corrupt_cluster_profile(fuzz_recorder):
    resources = {
        "partition": "gpu",
        "gpu_type": "a100",
        "memory": "1G",
        "directives": ["--exclusive"],
    }
    profile = ClusterProfile.parse(resources | {"max_running": 2, "max_array_size": 9})
    valid_config = profile.model_dump(mode="json") | {"models": {"one": resources}}
    del valid_config["setup"]  # `setup` is arbitrary shell code by design.
    for rng in generate_case_rngs(100):
        content = corrupt_toml(rng, valid_config)
        Path("site.toml").write_bytes(content)
        with fuzz_recorder.record_case(content):
            result = hintmix.submit("parity.csv", models="one", cluster="site.toml", dry_run=True)
            assert subprocess.run(["bash", "-n", result.scripts[0]]).returncode == 0
    fuzz_recorder.assert_no_crashes()
