"""Validation of the environment for Slurm's commands."""

import pytest

from hintmix import UsageError
from hintmix.launchers.slurm.commands import validate_cluster_selection


@pytest.mark.parametrize(
    ("name", "value"),
    [("SLURM_CLUSTERS", "a,b"), ("SLURM_CLUSTERS", "all"), ("SBATCH_CLUSTERS", "a")],
)
def test_validate_cluster_selection_raises_unless_one_cluster(monkeypatch, name, value):
    monkeypatch.delenv("SLURM_CLUSTERS", raising=False)
    monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=f"{name}.*'{value}'"):
        validate_cluster_selection()
