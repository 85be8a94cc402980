"""Fixtures for the fuzz tests."""

import shutil

import pytest

from helpers import stored
from helpers.fuzzing import FuzzRecorder


@pytest.fixture
def fuzz_recorder(tmp_path, no_slurm):
    """Copy the latest release's files to the working directory, and mock every model."""
    shutil.copytree(stored.RELEASES[-1], tmp_path, dirs_exist_ok=True)
    with stored.mock_dependencies():
        yield FuzzRecorder()
