"""Times loading a data file and running `predict` on it, on one core, with an instant engine.

python benchmarks/speed/data_files.py
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import hintmix
from hintmix.data.splits import split_task
from hintmix.data.tables.writers import get_writer
from isolation import pin_to_one_core, run_isolated
from overhead import InstantEngine, get_peak_megabytes, make_instant_model
from reporting import print_header, print_row

LOAD_ROW_COUNT = 100_000
PREDICTION_ROW_COUNTS = (100_000, 1_000_000)


def write_data_file(path: Path, row_count: int) -> None:
    """Write `row_count` labeled rows, in the format that the extension of `path` names."""
    rows = (
        (index, f"Order {index} has not come, and it is day {index % 31}.", f"team {index % 7}")
        for index in range(row_count)
    )
    with path.open("wb") as file:
        get_writer(path)(file, ["id", "text", "label"], rows, None)


def time_loading(path: Path) -> float:
    """Return the seconds that loading and splitting the task in `path` takes."""
    pin_to_one_core()
    start_time = time.perf_counter()
    split_task(hintmix.load_task(path), 0)
    return time.perf_counter() - start_time


def time_prediction(path: Path) -> tuple[float, float]:
    """Return the seconds that `predict` takes on `path`, and the peak memory in megabytes."""
    pin_to_one_core()
    model = make_instant_model(InstantEngine())
    prompt = hintmix.optimize("starter/conversions", model, "few-shot", progress=False).prompt
    start_time = time.perf_counter()
    hintmix.predict(prompt, path, model, out=path.with_stem("out"), progress=False)
    return time.perf_counter() - start_time, get_peak_megabytes()


def main() -> None:
    print_header("One core", "Operation", "Rows", "Seconds", "Peak memory")
    with TemporaryDirectory() as directory:
        for suffix in (".csv", ".jsonl", ".parquet", ".xlsx"):
            path = Path(directory, f"rows{suffix}")
            run_isolated(write_data_file, path, LOAD_ROW_COUNT)
            seconds = run_isolated(time_loading, path)
            print_row(f"load {suffix}", f"{LOAD_ROW_COUNT:,}", f"{seconds:.1f}", "")
        path = Path(directory, "rows.csv")
        for row_count in PREDICTION_ROW_COUNTS:
            run_isolated(write_data_file, path, row_count)
            seconds, megabytes = run_isolated(time_prediction, path)
            print_row("predict .csv", f"{row_count:,}", f"{seconds:.1f}", f"{megabytes:.0f} MB")


if __name__ == "__main__":
    main()
