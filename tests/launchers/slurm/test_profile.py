"""Parsing and validation of cluster profiles."""

import pytest

from hintmix import UsageError
from hintmix.launchers.slurm.profile import ClusterProfile, load_profile, parse_time_limit
from hintmix.utils.resources import list_toml_resources


@pytest.mark.parametrize("name", list_toml_resources("slurm"))
def test_load_profile_accepts_bundled_profiles(name):
    assert load_profile(name).resolve_report_resources().gpus == 0


@pytest.mark.parametrize(
    ("time_limit", "expected_seconds"),
    [("5", 300), ("5:30", 330), ("1:00:01", 3601), ("1-2", 93_600), ("0-0:3", 180)],
)
def test_parse_time_limit_matches_sbatch(time_limit, expected_seconds):
    assert parse_time_limit(time_limit) == expected_seconds


@pytest.mark.parametrize(
    ("raw_profile", "expected_message"),
    [
        ({"partitoin": "gpu"}, "Did you mean 'partition'"),
        ({"time": "4h"}, "such as 04:00:00.*'4h'"),
        ({"memory": "64 GB"}, "memory"),
        ({"directives": ["--array=1-5"]}, "'--array=1-5'.*reserves"),
        ({"directives": ["-Jname"]}, "'-Jname'.*reserves"),
        ({"directives": ["--qos=a\nrm x"]}, "one line"),
        ({"directives": ["--clusters=other"]}, "SLURM_CLUSTERS"),
        ({"setup": "export HF_TOKEN='hf_abcdefg'"}, "HF_TOKEN would be copied"),
        (
            {"directives": "--export=ALL,HINTMIX_API_KEY=abcdefgh"},
            "HINTMIX_API_KEY would be copied",
        ),
        ({"models": {"m": {"gpu": 2}}}, "Did you mean 'gpus'"),
    ],
)
def test_parse_raises_when_profile_invalid(raw_profile, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        ClusterProfile.parse(raw_profile)


def test_model_section_keyed_by_preset_applies_to_model_id():
    sections = {"llama-3.3-70b": {"gpus": 4, "directives": "--exclusive"}, "lama": {}}
    profile = ClusterProfile.parse(
        {"gpus": 2, "directives": ["--constraint=80gb"], "models": sections}
    )
    model_id = "meta-llama/Llama-3.3-70B-Instruct"
    resources = profile.resolve_model_resources(model_id)
    assert (resources.gpus, resources.directives) == (4, ("--constraint=80gb", "--exclusive"))
    assert profile.list_unused_model_sections([model_id]) == ["lama"]
