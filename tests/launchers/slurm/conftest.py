"""Fixtures that start slurm/local-cluster, a two-node Slurm on the loopback interface."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

LOCAL_CLUSTER_SCRIPT = Path(__file__).parents[3] / "slurm" / "local-cluster"
PORT_COUNT = 3


class LocalCluster:
    def __init__(self):
        self._expedited_restarts = set()

    def run_command(self, *command):
        return subprocess.check_output(list(map(str, command)), text=True, timeout=60)

    def wait_until(self, condition, timeout_seconds=240):
        deadline = time.monotonic() + timeout_seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, self.run_command("squeue", "-r", "--states=all")
            self._expedite_requeued_jobs()
            time.sleep(0.2)
        return result

    def _expedite_requeued_jobs(self):
        """Slurm holds them for two minutes, and fails one that restarts within the same second."""
        fields = "--Format=JobArrayID,RestartCnt,Reason"
        for line in self.run_command("squeue", "-hr", "--states=pending", fields).splitlines():
            job_id, restart_count, reason, *_ = line.split()
            # Update once per restart: repeatedly postponing StartTime would starve the job.
            if reason == "BeginTime" and (job_id, restart_count) not in self._expedited_restarts:
                self._expedited_restarts.add((job_id, restart_count))
                self.run_command("scontrol", "update", f"jobid={job_id}", "StartTime=now+2")

    def wait_until_idle(self):
        self.wait_until(lambda: not self.run_command("squeue", "--noheader"))


def find_free_port_range():
    """Return the first of `PORT_COUNT` consecutive free loopback ports."""
    for first_port in range(16817, 17817, PORT_COUNT):
        with ExitStack() as sockets:
            try:
                for port in range(first_port, first_port + PORT_COUNT):
                    sockets.enter_context(socket.socket()).bind(("127.0.0.1", port))
            except OSError:
                continue
            return first_port
    raise OSError(f"No {PORT_COUNT} consecutive ports from 16817 to 17817 are free.")


@pytest.fixture(scope="session")
def slurm_conf():
    path = f"{os.environ['PATH']}:/usr/sbin"
    if os.geteuid() or not all(shutil.which(name, path=path) for name in ("slurmctld", "munged")):
        pytest.skip("needs root, slurmctld and munged")
    # pytest's temporary directories exceed the length limit of a Unix socket's path.
    with tempfile.TemporaryDirectory(prefix="slurm") as directory:
        environment = os.environ | {"PORT": str(find_free_port_range())}
        subprocess.run([LOCAL_CLUSTER_SCRIPT, "start", directory], check=True, env=environment)
        try:
            yield f"{directory}/slurm.conf"
        finally:
            subprocess.run([LOCAL_CLUSTER_SCRIPT, "stop", directory], check=True)


@pytest.fixture
def cluster(slurm_conf, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm_conf)
    yield (local_cluster := LocalCluster())
    if job_ids := set(local_cluster.run_command("squeue", "--noheader", "--format=%F").split()):
        local_cluster.run_command("scancel", *job_ids)
        local_cluster.wait_until_idle()
