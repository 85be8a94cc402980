"""Inject faults into `run`, `optimize` and `predict`, and check that their results do not change.

    cd tests && python -m faults.campaign [--kills 100] [--model M] [--only NAME...]

Without --model, a tiny model with random weights runs on the transformers engine.
"""

import argparse
import os
import random
import signal
import tempfile
import threading
import time
from functools import partial
from itertools import count, cycle
from pathlib import Path
from zlib import crc32

import torch

from faults.commands import CommandUnderTest
from faults.disks import UnprivilegedDisk, open_disk
from helpers.checkpoints import save_checkpoint
from helpers.servers import FakeCompletionsApi, run_http_server
from hintmix.engines.transformers.model_runner import PrefixCachingRunner
from hintmix.utils.resources import get_resource_path

TASK_OPTIONS = "--train 12 --validation 6 --test 6 --max-tokens 6 --instruction Convert."
SETTINGS = "ape.candidates=3 ape.max_tokens=12 mop.max_experts=3 mop.region_rows=3 framing.rows=2 "
SETTINGS += "autohint.errors=4 autohint.candidates=3 autohint.max_tokens=12 auto.budget=20000"


class FaultInjector:
    def __init__(self, work_directory, model, kill_count, seed):
        self.work_directory = work_directory
        self.kill_count = kill_count
        self.rng = random.Random(seed)
        self.tiny_model = save_checkpoint(work_directory / "tiny")
        data_path = get_resource_path("benchmarks", "starter", "conversions.csv")
        self.task_arguments = [
            data_path,
            *TASK_OPTIONS.split(),
            *(f"--set={setting}" for setting in SETTINGS.split()),
        ]
        # In float32, the different batches of a resumed run cannot flip an argmax.
        engine_arguments = ["--model", model or self.tiny_model]
        engine_arguments += ["--dtype", "float32", "--engine", "transformers"]
        grid_arguments = ["--method", "few-shot,mop,autohint", "--seeds", 2]
        run = CommandUnderTest(
            "run", ["run", *self.task_arguments, *grid_arguments, *engine_arguments], work_directory
        )
        optimize = CommandUnderTest(
            "optimize", ["optimize", *self.task_arguments, *engine_arguments], work_directory
        )
        prompt = next(work_directory.glob("run-0/cells/*/*/mop-*/prompt.json"))
        predict = CommandUnderTest(
            "predict",
            ["predict", prompt, data_path, *engine_arguments],
            work_directory,
            "labelled.csv",
        )
        self.commands = [run, optimize, predict]

    def inject_sigkill(self):
        self._inject_signal(signal.SIGKILL, self.kill_count, -signal.SIGKILL)

    def inject_sigint(self):
        self._inject_signal(signal.SIGINT, self.kill_count // 5 + 1, 130, -signal.SIGINT)

    def inject_sigterm(self):
        self._inject_signal(signal.SIGTERM, self.kill_count // 10 + 1, 143, -signal.SIGTERM)

    def _inject_signal(self, signal_number, signal_count, *exit_codes):
        """Send `signal_count` signals at random times, restarting a command until it ends."""
        sent_count, commands = 0, cycle(self.commands)
        while sent_count < signal_count:
            directory, is_alive = (command := next(commands)).make_output_directory(), True
            while is_alive and sent_count < signal_count:
                process = command.start(directory)
                is_alive = process.send_signal_after(
                    signal_number, delay_seconds=self.rng.uniform(0, command.duration_seconds)
                )
                process.assert_exit(0, *exit_codes)
                if is_alive:
                    sent_count += 1
            command.assert_resumes(directory)

    def inject_full_disk(self):
        for command in self.commands:
            with open_disk(directory := command.make_output_directory()) as disk:
                for kilobytes in (4, 8) if command.output_filename else (8, 24, 64):
                    process = command.start(directory, disk.limit_size(kilobytes))
                    process.assert_exit(1, 2, expected_output="Cannot write to")
                disk.restore()
                command.assert_resumes(directory)

    def inject_read_only_directory(self):
        for command in self.commands:
            with open_disk(directory := command.make_output_directory()) as disk:
                if isinstance(disk, UnprivilegedDisk) and not os.geteuid():
                    raise SystemExit(
                        "Cannot mount a tmpfs, and root ignores chmod. Run as another user."
                    )
                for _ in ("new", "partially complete"):
                    disk.make_read_only()
                    command.start(directory).assert_exit(1, 2, expected_output="Cannot write to")
                    disk.restore()
                    setup = partial(fail_from_pass, 3, os._exit, 9)
                    command.start(directory, setup).assert_exit(9, 0)
                command.assert_resumes(directory)

    def inject_corrupt_journal(self):
        for command in self.commands:
            directory = command.make_output_directory()
            setup = partial(fail_from_pass, 9, os._exit, 9)
            command.start(directory, setup).assert_exit(9)
            for path in directory.rglob("*.log"):
                content = bytearray(path.read_bytes())
                content[self.rng.randrange(len(content))] ^= 1
                path.write_bytes(content)
            command.assert_resumes(directory, check_no_repeats=False)

    def inject_concurrent_run(self):
        for command in self.commands:
            directory = command.make_output_directory()
            for process in [command.start(directory), command.start(directory)]:
                process.assert_exit(0)
            command.assert_resumes(directory, check_no_repeats=False)

    def inject_engine_crash(self):
        for command in self.commands:
            directory = command.make_output_directory()
            setup = partial(fail_from_pass, 4, os.abort)
            command.start(directory, setup).assert_exit(-signal.SIGABRT)
            setup = partial(fail_from_pass, 4, raise_device_lost)
            command.start(directory, setup).assert_exit(1, expected_output="lost")
            command.assert_resumes(directory)

    def inject_out_of_memory(self):
        for command in self.commands:
            directory = command.make_output_directory()
            setup = partial(simulate_out_of_memory, 0)
            command.start(directory, setup).assert_exit(1, expected_output="enough memory")
            setup = partial(simulate_out_of_memory, 200)
            command.start(directory, setup).assert_exit(0, expected_output="Out of memory")
            command.assert_resumes(directory)

    def inject_server_errors(self):
        api = FaultyServer(self.rng)
        with run_http_server(api) as url:
            settings = f"url={url} model=tiny timeout=0.5 retries=2 concurrency=8".split()
            engine_arguments = ["--model", self.tiny_model, "--engine", "server"]
            engine_arguments += [f"--set=server.{setting}" for setting in settings]
            command = CommandUnderTest(
                "server",
                ["run", *self.task_arguments, "--method", "mop", *engine_arguments],
                self.work_directory,
            )
            api.has_transient_faults = True
            command.start(directory := command.make_output_directory()).assert_exit(0)
            command.assert_resumes(directory)
            api.has_transient_faults, directory = False, command.make_output_directory()
            for fault in (429, 500, "timeout"):
                api.outage, api.remaining_successes = fault, 15
                command.start(directory).assert_exit(
                    1, expected_output="timed out" if fault == "timeout" else str(fault)
                )
            api.outage = None
            command.assert_resumes(directory)


class FaultyServer(FakeCompletionsApi):
    """A server that returns HTTP 429 or 500, or times out.

    With `has_transient_faults`, it fails the first attempt of one request in three. With an
    `outage`, it fails every request after `remaining_successes` more.
    """

    def __init__(self, rng):
        super().__init__(self._respond)
        self._rng, self._lock, self._seen_prompts = rng, threading.Lock(), set()
        self.has_transient_faults, self.outage, self.remaining_successes = False, None, 0

    def _respond(self, prompt):
        with self._lock:
            fault = None
            if self.has_transient_faults and prompt not in self._seen_prompts:
                self._seen_prompts.add(prompt)
                fault = self._rng.choice([429, 500, "timeout", *[None] * 6])
            elif self.outage:
                self.remaining_successes -= 1
                fault = self.outage if self.remaining_successes < 0 else None
        if fault == "timeout":
            time.sleep(1)
        return (fault, {}) if fault in (429, 500) else f" Say {crc32(prompt.encode()) % 5}."


def _install_forward_hook(hook):
    """Call `hook(runner)` before every forward pass."""
    run_pass = PrefixCachingRunner._run_pass

    def run_hook_and_pass(runner, *arguments):
        hook(runner)
        return run_pass(runner, *arguments)

    PrefixCachingRunner._run_pass = run_hook_and_pass


def fail_from_pass(first_failing_pass, failure, *arguments):
    pass_counter = count(1)

    def fail_if_due(_):
        if next(pass_counter) >= first_failing_pass:
            failure(*arguments)

    _install_forward_hook(fail_if_due)


def raise_device_lost():
    raise RuntimeError("The device was lost.")


def simulate_out_of_memory(max_batch_tokens):
    pass_counter = count(1)

    def allocate(runner):
        if next(pass_counter) >= 3 and runner.max_batch_tokens > max_batch_tokens:
            torch.empty(1 << 60, dtype=torch.int8)

    _install_forward_hook(allocate)


FAULTS = [
    name.removeprefix("inject_") for name in vars(FaultInjector) if name.startswith("inject_")
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=FAULTS, default=FAULTS)
    options = parser.parse_args()
    # A killed process leaks its semaphores, which the resource tracker would warn about.
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"
    with tempfile.TemporaryDirectory() as work_directory:
        injector = FaultInjector(Path(work_directory), options.model, options.kills, options.seed)
        for name in options.only:
            getattr(injector, f"inject_{name}")()
            print(f"{name}: passed", flush=True)


if __name__ == "__main__":
    main()
