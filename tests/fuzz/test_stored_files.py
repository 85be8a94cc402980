"""A corrupt or untrusted prompt.json or run directory must not crash hintmix or execute code."""

import re
import shutil
import sys
from pathlib import Path
from zlib import crc32

import pytest

import hintmix
from helpers import stored
from helpers.fuzzing import corrupt_bytes, corrupt_json, corrupt_json_lines, generate_case_rngs
from hintmix.cli.output import render_prompts
from hintmix.reports.render import FILE_FORMATS


def test_load_prompt_does_not_crash_on_corrupt_file(fuzz_recorder):
    model, files = stored.make_named_model("one"), sorted(Path().rglob("prompt.json"))
    for rng in generate_case_rngs(400):
        Path("corrupt.json").write_bytes(
            content := corrupt_json(rng, rng.choice(files).read_bytes())
        )
        with fuzz_recorder.record_case(content):
            prompt = hintmix.load_prompt("corrupt.json")
            assert len(model.predict(prompt, ["7", "word"], progress=False)) == 2
            assert prompt.messages({"text": "7"})
            prompt.save("saved.json")
    fuzz_recorder.assert_no_crashes()


@pytest.mark.parametrize("directory", ["grid", "optimized"])
def test_status_and_report_do_not_crash_on_corrupt_run_directory(fuzz_recorder, directory):
    files = sorted(Path(directory).glob("*/**/*.json*"))
    for rng in generate_case_rngs(150):
        original = (path := rng.choice(files)).read_bytes()
        path.write_bytes(
            (corrupt_json_lines if path.suffix == ".jsonl" else corrupt_json)(rng, original)
        )
        with fuzz_recorder.record_case(path.name):
            assert hintmix.status(directory) is not None
        for metric in (None, "f1"):
            with fuzz_recorder.record_case(path.name):
                report = hintmix.report(directory, metric=metric)
                texts = [hintmix.render(report, format).encode() for format in FILE_FORMATS]
                assert all(texts) or not report.done
                list(render_prompts(report))
        if directory == "optimized":
            with fuzz_recorder.record_case(path.name):
                stored.write_verdict(stored.make_named_model("one"))
        path.write_bytes(original)
    fuzz_recorder.assert_no_crashes()


def test_corrupt_journal_does_not_change_result(fuzz_recorder):
    [journal] = Path("optimized").glob("journal/*/*.log")
    original, expected = journal.read_bytes(), stored.write_verdict(stored.make_named_model("one"))
    for rng in generate_case_rngs(20):
        for subdirectory in ("optimized/cells", journal.parent):
            shutil.rmtree(subdirectory)
        journal.parent.mkdir()
        journal.write_bytes(corrupt_bytes(rng, original))
        result = stored.write_verdict(stored.make_named_model("one"))
        assert (result.prompt, result.rows) == (expected.prompt, expected.rows)


def test_optimize_does_not_crash_on_corrupt_journal_entry_with_valid_checksum(fuzz_recorder):
    [journal] = Path("optimized").glob("journal/*/*.log")
    original = journal.read_bytes().splitlines(keepends=True)
    for rng in generate_case_rngs(60):
        lines, line_index = list(original), rng.choice([0, rng.randrange(len(original))])
        _, key, payload = lines[line_index].split(b" ", 2)
        body = b"%s %s\n" % (key, corrupt_json(rng, payload))
        lines[line_index] = b"%08x %s" % (crc32(body), body)
        for subdirectory in ("optimized/cells", journal.parent):
            shutil.rmtree(subdirectory, ignore_errors=True)
        journal.parent.mkdir()
        journal.write_bytes(b"".join(lines))
        with fuzz_recorder.record_case(body):
            stored.write_verdict(stored.make_named_model("one"))
    fuzz_recorder.assert_no_crashes()


def test_commands_do_not_import_names_from_stored_files(fuzz_recorder, cli):
    """Replace each stored metric, model or encoder name in turn with an importable function."""
    Path("sentinel_metric.py").write_text("def metric(output, answers): return 1")
    name_pattern = re.compile(
        r'("(?:metric|scoring|model|task|method|encoder|engine)": )("[^"]*"|null)'
    )
    exit_codes = set()
    for path in sorted(Path("grid").rglob("*.json")):
        original = path.read_text()
        for match in name_pattern.finditer(original):
            path.write_text(
                f'{original[: match.end(1)]}"sentinel_metric:metric"{original[match.end() :]}'
            )
            exit_codes.add(cli("report", "grid", "--scoring", "published", "--prompts").exit_code)
            cli("transfer", "grid", "--model", "two")
            cli("status", "grid")
            if path.name == "prompt.json":
                cli("predict", path, "parity.csv")
        path.write_text(original)
    assert (exit_codes, "sentinel_metric" in sys.modules) == ({0, 2}, False)
    assert cli("report", "grid", "--metric", "sentinel_metric:metric").exit_code == 0
    assert sys.modules.pop("sentinel_metric")
