"""Fixtures for submissions that never reach Slurm."""

from pathlib import Path

import pytest

import hintmix


@pytest.fixture
def submit_dry_run(no_slurm):
    """Return a function that writes a submission for the profile `profile_toml` into `out`."""

    def write_submission(targets, models, profile_toml="", **options):
        Path("site.toml").write_text(profile_toml)
        options = {"methods": "zero-shot", "out": "out", "cluster": "site.toml"} | options
        return hintmix.submit(targets, models=models, dry_run=True, **options)

    return write_submission
