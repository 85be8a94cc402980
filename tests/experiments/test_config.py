"""Tests of experiment files."""

from pathlib import Path

import pytest

from hintmix import UsageError
from hintmix.experiments.config import list_bundled_experiments, resolve_experiment


def test_resolve_experiment_merges_file_with_extended_experiment():
    Path("custom.toml").write_text('extends = "mop-table2"\nseeds = 2\n[settings]\nmop.alpha = 0.5')
    experiment = resolve_experiment(["custom.toml"], {})
    assert experiment.seeds == (0, 1)
    assert (experiment.settings.mop.alpha, experiment.settings.mop.repeat_demos) == (0.5, True)
    assert experiment.reference == resolve_experiment(["mop-table2"], {}).reference


def test_resolve_experiment_suggests_name_when_extends_is_misspelled():
    Path("custom.toml").write_text('extends = "mop-tabel2"')
    with pytest.raises(UsageError, match="Did you mean 'mop-table2'"):
        resolve_experiment(["custom.toml"], {})


@pytest.mark.parametrize("name", list_bundled_experiments())
def test_resolve_experiment_accepts_bundled_experiment(name):
    assert resolve_experiment([name], {}).summary
