"""Times each CLI command and its Python function, on a small and a large input.

python benchmarks/speed/commands.py [COMMAND...]
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import hintmix
from data_files import write_data_file
from isolation import run_isolated
from overhead import InstantEngine
from reporting import print_header, print_row

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRIDS = {
    "small": 'tasks = ["starter"]\nmodels = ["a.toml", "b.toml"]\nmethods = ["few-shot", "ape"]',
    "large": 'tasks = ["ii"]\nmodels = ["a.toml", "b.toml", "c.toml", "d.toml"]\nseeds = 4\n'
    'methods = ["zero-shot", "few-shot", "ape", "ape-demos"]',
}
TASK_ROW_COUNTS = {"small": 100, "large": 100_000}
PREDICTION_ROW_COUNTS = {"small": 10, "large": 2000}


class CommandCase(NamedTuple):
    command_line: str
    python_call: Callable[[], Any] | None = None


def prepare_inputs() -> None:
    """Write every input to the working directory. `InstantEngine` fills the run directories."""
    for name in "abcd":
        Path(f"{name}.toml").write_text(f'id = "{MODEL}"')
    Path("site.toml").write_text("gpus = 0\nmax_array_size = 1001\nshards = 64")
    for size, grid in GRIDS.items():
        Path(f"{size}.toml").write_text(f"{grid}\nvalidation = 8\n[settings]\nape.candidates = 2")
        write_data_file(Path(f"{size}.csv"), TASK_ROW_COUNTS[size])
        write_data_file(Path(f"new-{size}.csv"), PREDICTION_ROW_COUNTS[size])
        with patch(
            "hintmix.engines.transformers.engine.TransformersEngine", lambda *_: InstantEngine()
        ):
            hintmix.run(f"{size}.toml", out=size, progress=False)


def generate_cases(size: str) -> Iterator[CommandCase]:
    """Yield a case for each command. `size` is a key of `GRIDS`, and names its run directory."""
    grid_path, task_path, input_path = f"{size}.toml", f"{size}.csv", f"new-{size}.csv"
    prompt_path = min(Path("small").glob("cells/a/*tickets/few-shot*/prompt.json"))

    def render_report(format_name: str, metric: str | None = None) -> str:
        return hintmix.render(hintmix.report(size, metric=metric), format_name)

    def optimize_prompt() -> None:
        with hintmix.load_model(MODEL) as model:
            task = hintmix.load_task(task_path, instruction="Route.")
            hintmix.optimize(task, model, budget=30_000, out="new", progress=False)

    yield CommandCase("list" if size == "small" else "list tasks")
    yield CommandCase(f"show {task_path} --json", lambda: hintmix.load_task(task_path))
    yield CommandCase(f"prepare {grid_path}", lambda: hintmix.prepare(grid_path))
    yield CommandCase(
        f"submit {grid_path} --cluster site.toml --dry-run --out new",
        lambda: hintmix.submit(grid_path, cluster="site.toml", dry_run=True, out="new"),
    )
    yield CommandCase(f"run {grid_path} --out {size}", lambda: hintmix.run(grid_path, out=size))
    yield CommandCase(f"status {size}", lambda: hintmix.status(size))
    yield CommandCase(f"report {size}", lambda: render_report("markdown"))
    yield CommandCase(f"report {size} --format json", lambda: render_report("json"))
    yield CommandCase(f"report {size} --format html", lambda: render_report("html"))
    yield CommandCase(f"report {size} --metric f1", lambda: render_report("markdown", "f1"))
    yield CommandCase(
        f"optimize {task_path} --model {MODEL} --instruction Route. --budget 30000 --out new",
        optimize_prompt,
    )
    yield CommandCase(
        f"predict {prompt_path} {input_path} --model {MODEL} --out new/rows.csv",
        lambda: hintmix.predict(prompt_path, input_path, MODEL, out="new/rows.csv", progress=False),
    )
    # All presets name the same model, so every request of `transfer` is a cache hit, as in `run`.
    yield CommandCase(
        f"transfer {size} --model a.toml",
        lambda: hintmix.transfer(size, "a.toml", progress=False),
    )


def time_call(function: Callable[[], Any]) -> str:
    """Delete the previous call's output, and return the formatted seconds that `function` takes."""
    rmtree("new", ignore_errors=True)
    start_time = time.perf_counter()
    function()
    return f"{time.perf_counter() - start_time:.1f}"


def run_cli(command_line: str) -> None:
    """Run `hintmix` with the arguments in `command_line`, in a subprocess."""
    argv = [sys.executable, "-m", "hintmix", *command_line.split()]
    subprocess.run(argv, check=True, capture_output=True)


def main() -> None:
    requested_commands = sys.argv[1:]
    print_header("Seconds", "Command", "Input", "From a shell", "In Python, after imports")
    with TemporaryDirectory() as directory, chdir(directory):
        run_isolated(prepare_inputs)
        # Import the libraries that the Python calls use.
        hintmix.optimize("small.csv", hintmix.load_model(MODEL), "knn", test=1, framing="chat")
        for size in GRIDS:
            for command_line, python_call in generate_cases(size):
                if requested_commands and command_line.split()[0] not in requested_commands:
                    continue
                cli_seconds = time_call(partial(run_cli, command_line))
                python_seconds = time_call(python_call) if python_call else ""
                print_row(command_line, size, cli_seconds, python_seconds)


if __name__ == "__main__":
    main()
