"""Write an example of every stored format. Run this in a new subdirectory of tests/formats/:

PYTHONPATH=../.. python -m helpers.stored

`write_release_pins` adds the run directories that tests/formats/test_release_pins.py compares with.
"""

import json
import math
import re
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch
from zlib import crc32

import hintmix
from helpers.fakes import (
    FakeEncoder,
    FakeEngine,
    get_last_input,
    is_proposal,
    make_fake_model,
    make_word_task,
)
from hintmix.results.heartbeat import maintain_heartbeat
from hintmix.results.run_directory import RunDirectory

RELEASES = sorted((Path(__file__).parents[1] / "formats").glob("[0-9]*"))
METHODS = ("knn", "mop", "autohint")
FAST_SETTINGS = {
    "ape.candidates": 2,
    "mop.max_experts": 2,
    "mop.region_rows": 2,
    "autohint.candidates": 2,
}
OPTIONS = {"train": 6, "validation": 3, "test": 3, "framing": "chat", "settings": FAST_SETTINGS}


def respond(prompt):
    """Answer the word and parity tasks, correctly only if `prompt` has demos or a hint."""
    if is_proposal(prompt) or prompt.endswith(("Hint:", "rule:")):
        return " Mind the x."
    if (word := get_last_input(f"Input: \n{prompt}")).isdecimal():
        return " no" if prompt.count("Input") < 2 else (" even", " odd")[int(word[-1]) % 2]
    return f" {word}x" if "Mind" in prompt or prompt.count("Input") > 1 else " no"


def embed_text(text):
    """Map `text` to a deterministic two-dimensional vector."""
    return [len(text), sum(text.encode()) % 10]


def make_named_model(name, responder=respond):
    """Build a fake model whose name and weights hash are `name`."""
    model = make_fake_model(responder)
    model.name = model.source = name
    model.fingerprint |= {"engine": "transformers", "dtype": "float32", "weights": name}
    return model


@contextmanager
def mock_dependencies(responder=respond, embed=embed_text):
    """Make every model name open a fake model, and every encoder name a fake encoder."""

    def open_fake_model(name, *_):
        return make_named_model(name, responder=responder)

    with (
        patch("hintmix.embeddings.encoders.load_encoder", lambda _: FakeEncoder(embed)),
        patch("hintmix.experiments.plan.open_model", open_fake_model),
        patch("hintmix.api.prompt_transfer.open_model", open_fake_model),
        patch("hintmix.api.prediction.open_model", open_fake_model),
    ):
        yield


def write_run(output_directory, model):
    """Optimize the word task with each of `METHODS`, and return the results."""
    return [
        hintmix.optimize(make_word_task(12), model, method, out=output_directory, **OPTIONS)
        for method in METHODS
    ]


def write_verdict(model):
    """Optimize parity.csv into the directory `optimized`, and return the result."""
    task = hintmix.load_task("parity.csv", instruction="Odd or even?")
    return hintmix.optimize(task, model, out="optimized", **OPTIONS)


def run_grid(methods, **options):
    return hintmix.run(
        "parity.csv", models="one", methods=methods, out="grid", **OPTIONS, **options
    )


def predict_file(model):
    """Run the prompt from `write_verdict` on parity.csv, and return the warning counts."""
    return hintmix.predict("optimized/prompt.json", "parity.csv", model, out="labelled.csv")


def write_all_formats():
    """Write an example of every stored format to the working directory."""
    rows = "".join(f"{n},{('even', 'odd')[n % 2]}\n" for n in range(16))
    Path("parity.csv").write_text(f"text,label\n{rows}")
    with mock_dependencies():
        write_run("run", make_fake_model(respond))
        write_verdict(make_named_model("one"))
        run_grid("mop", reference={"parity.csv": {"mop": {"score": 50}}})
        hintmix.transfer("grid", "two")
        with patch("os.fsync", side_effect=KeyboardInterrupt), suppress(KeyboardInterrupt):
            predict_file(make_named_model("one"))
        Path("site.toml").write_text("gpus = 0\nmax_array_size = 9")
        submit_options = {
            "models": "one",
            "methods": "few-shot",
            "out": "grid",
            "cluster": "site.toml",
        }
        hintmix.submit("parity.csv", dry_run=True, **submit_options, **OPTIONS)
    with mock_dependencies(lambda _: 1 / 0), patch("traceback.format_exception", lambda _: ["..."]):
        run_grid("zero-shot")
    with mock_dependencies(), patch("hintmix.api.experiment.run_locally"):
        [killed_cell] = run_grid("knn").missing
    with (
        patch("socket.gethostname", lambda: "node1"),
        maintain_heartbeat(RunDirectory("grid"), [killed_cell], None),
    ):
        shutil.copytree("grid/attempts", "saved_attempts")
    shutil.copytree("saved_attempts", "grid/attempts", dirs_exist_ok=True)
    shutil.rmtree("saved_attempts")
    # hintmix never reads these again, and the scripts hold this machine's paths.
    for pattern in ("site.toml", "*.html", "*.md", "*.sbatch"):
        for path in Path().rglob(pattern):
            path.unlink()


# Everything below determines the pinned outputs: a change to it invalidates the stored fixtures.
PINNED_DIRECTORIES = ("all_methods", "early_stopping", "interrupted", "resumed")
ALL_METHODS = (
    *("zero-shot", "few-shot", "knn", "ape", "ape-demos", "ape-centroids", "mop"),
    *("autohint", "autohint-few-shot", "auto"),
)
PINNED_TASKS = ("words.csv", "colors.csv")
COLORS = ("red", "green", "blue")
INPUT_PATTERN = r"(word|item)(\d+)\b"
PINNED_SETTINGS = {
    "demos.count": 2,
    "framing.rows": 3,
    "embedding.kmeans": "sklearn",
    "ape.candidates": 3,
    "ape.demos": 2,
    "mop.max_experts": 4,
    "mop.region_rows": 3,
    "autohint.iterations": 2,
    "autohint.errors": 5,
    "autohint.candidates": 4,
    "autohint.screen_rows": 3,
    "autohint.finalists": 2,
    "auto.also": ["merged-hints", "expert-proposals"],
}
PINNED_OPTIONS = {
    "models": "one",
    "instruction": "Answer.",
    "train": 12,
    "validation": 6,
    "test": 4,
    "framing": "auto",
    "progress": False,
}


def embed_in_three_clusters(text):
    """Return a unit vector near one of three centroids. The jitter prevents distance ties."""
    checksum = crc32(text.encode())
    row_number = re.fullmatch(r"(?:word|item)(\d+)", text)
    cluster_index = int(row_number[1]) // 3 if row_number else checksum
    angle = 2.1 * (cluster_index % 3) + checksum % 997 / 2000
    return [round(math.cos(angle), 5), round(math.sin(angle), 5)]


def respond_by_seed(prompt):
    """Return an output that depends on the entire prompt and, if temperature > 0, on the seed.

    Accuracy rises with hints and with demos from the input's cluster, so that routed and hinted
    prompts win some comparisons, and stays below 100%, so that every round has errors.
    """

    def complete(request):
        seed = request.seed if request.sampling_params.temperature else None
        checksum = crc32(f"{seed} {prompt}".encode())
        if is_proposal(prompt) or prompt.endswith(("Hint:", "rule:")):
            return f" Use rule {checksum:x}."
        *demos, (prefix, number) = [(p, int(n)) for p, n in re.findall(INPUT_PATTERN, prompt)]
        same_cluster = bool(demos) and all(n // 3 % 3 == number // 3 % 3 for _, n in demos)
        is_correct = checksum % 100 < 15 + 45 * same_cluster + 15 * prompt.count("Use rule")
        if prefix == "word":
            return f" word{number}x" if is_correct else f" no {checksum % 1000}"
        label = COLORS[(number + (not is_correct)) % 3]
        if not request.logprob_token_ids:
            return f" {label}"
        return {color[0]: 2 * (color == label) + (color == "red") / 2 for color in COLORS}

    return complete


def write_pinned_tasks():
    words = "".join(f"word{n},word{n}x\n" for n in range(30))
    colors = "".join(f"item{n},{COLORS[n % 3]}\n" for n in range(30))
    for name, rows in zip(PINNED_TASKS, (words, colors), strict=True):
        Path(name).write_text(f"input,output\n{rows}")


def run_pinned_grid(tasks, output_directory, responder, settings=PINNED_SETTINGS, **options):
    with mock_dependencies(responder, embed_in_three_clusters):
        report = hintmix.run(
            tasks, out=output_directory, settings=settings, **PINNED_OPTIONS, **options
        )
    assert not report.failed, report.failed
    assert not report.missing, report.missing


def run_all_methods(output_directory, responder=respond_by_seed):
    run_pinned_grid(PINNED_TASKS, output_directory, responder, methods=ALL_METHODS, seeds=[1])
    # Without nearest demos, the routed prompt leads, which enables the per-expert stages of auto.
    settings = PINNED_SETTINGS | {"auto.without": ["nearest", "coverage"]}
    run_pinned_grid("words.csv", output_directory, responder, settings, methods="auto", seeds=[1])


def run_resumable_grid(output_directory, responder=respond_by_seed):
    methods = ("zero-shot", "mop", "autohint")
    run_pinned_grid("colors.csv", output_directory, responder, methods=methods, seeds=[0])


def run_with_early_stopping(output_directory, responder=respond_by_seed):
    """Run with an engine that applies `early_stop`, so that the journal has early-stop keys."""
    generate = FakeEngine.generate

    def generate_with_early_stopping(engine, requests):
        for index, completion in generate(engine, requests):
            early_stop, text = requests[index].early_stop, completion.text
            for length in range(1, len(text) if early_stop else 0):
                if early_stop.should_stop(text[:length]):
                    completion = completion._replace(
                        text=text[:length], output_token_count=length, stopped_early=True
                    )
                    break
            yield index, completion

    with patch.object(FakeEngine, "generate", generate_with_early_stopping):
        run_pinned_grid("words.csv", output_directory, responder, methods="ape", seeds=[0])


def interrupt_in_second_round(prompt):
    """Raise KeyboardInterrupt when autohint requests a summary for an already hinted prompt."""
    if prompt.endswith("rule:") and "Use rule" in prompt.partition("Each of these hints")[0]:
        raise KeyboardInterrupt
    return respond_by_seed(prompt)


def read_journal(run_directory):
    """Return sorted ("JOURNAL_HASH/KEY", value) pairs, with duplicates and without headers."""
    entries = []
    for path in Path(run_directory).glob("journal/*/*.log"):
        for line in path.read_text().splitlines()[1:]:
            _, key, payload = line.split(" ", 2)
            entries.append((f"{path.parent.name}/{key}", json.loads(payload)))
    return sorted(entries, key=lambda entry: entry[0])


def write_release_pins():
    write_pinned_tasks()
    run_all_methods("all_methods")
    run_with_early_stopping("early_stopping")
    with suppress(KeyboardInterrupt):
        run_resumable_grid("interrupted", interrupt_in_second_round)
    shutil.copytree("interrupted", "resumed")
    run_resumable_grid("resumed")
    new_keys = dict(read_journal("resumed")).keys() - dict(read_journal("interrupted")).keys()
    Path("resumed/new_journal_keys.txt").write_text("".join(f"{k}\n" for k in sorted(new_keys)))
    for name in ("journal", "plans"):
        shutil.rmtree(f"resumed/{name}")
    for name in PINNED_DIRECTORIES:
        Path(name, "report.html").unlink(missing_ok=True)


if __name__ == "__main__":
    write_all_formats()
    write_release_pins()
