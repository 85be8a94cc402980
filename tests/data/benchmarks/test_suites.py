"""Tests of suite file parsing and of the bundled suite definitions."""

from collections import Counter

import pytest

from hintmix import UsageError, load_task
from hintmix.data.benchmarks.suites import TaskConfig, load_bundled_suites
from hintmix.data.loader import expand_target, list_task_names

TASK_KEYS = [field.alias or name for name, field in TaskConfig.model_fields.items()]
SUITE_DEFAULTS = '[defaults]\nformat = "table"\nrows = "{file}.csv"\n'


def test_bundled_suites_list_every_task_of_the_papers():
    task_counts = Counter(name.partition("/")[0] for name in list_task_names())
    assert task_counts == {"ii": 26, "bbii": 23, "superni": 13, "cot": 2, "bbh": 27, "starter": 2}


def test_bundled_suites_pin_every_commit_and_hash_all_tasks_but_one():
    tasks_without_hash = set()
    for suite_file in load_bundled_suites().values():
        for task_name in suite_file.config.tasks:
            config = suite_file.get_task_config(task_name)
            roles = {role for role, path in config.paths_by_role.items() if path}
            assert bool(config.repo) == bool(config.commit) == (suite_file.name != "starter")
            if config.repo and roles != set(config.sha256):
                tasks_without_hash.add(f"{suite_file.name}/{task_name}")
    assert tasks_without_hash == {"bbii/hyperbaton"}


def test_get_task_config_accepts_superni_file_name(mirror):
    task = load_task("superni/task094_conala_calculate_mean.json")
    assert task.rows == load_task("superni/conala_calculate_mean").rows
    with pytest.raises(UsageError, match=r"tasks/task9999_absent\.json is not in HINTMIX_MIRROR"):
        load_task("superni/task9999_absent")


def test_load_task_reads_user_suite_with_paths_relative_to_suite_file(tmp_path, write_file):
    (tmp_path / "data").mkdir()
    write_file("data/pets.jsonl", '{"q": "cat", "a": "meow"}\n')
    suite_path = write_file(
        "mine.toml",
        '[defaults]\nformat = "table"\nrows = "data/{file}.jsonl"\n'
        '[tasks.pets]\ninput = "q"\noutput = "a"\nmetric = "f1"\n',
    )
    [name] = expand_target(str(suite_path))
    task = load_task(name)
    assert (task.name, task.metric, task.rows[0].answers) == ("mine/pets", "f1", ("meow",))


@pytest.mark.parametrize("value", ["[1, 2]", "{ a = 1 }", "2024-01-05"])
@pytest.mark.parametrize("key", TASK_KEYS)
def test_get_task_config_raises_usage_error_when_value_has_wrong_type(write_file, key, value):
    write_file("mine.toml", f"{SUITE_DEFAULTS}[tasks.pets]\n{key} = {value}\n")
    with pytest.raises(UsageError, match=rf"mine\.toml: pets: {key}\b"):
        load_task("mine.toml/pets")


def test_get_task_config_ignores_invalid_file_value_of_another_task(write_file):
    write_file("animals.csv", "input,output\ncat,meow\n")
    write_file(
        "mine.toml",
        f'{SUITE_DEFAULTS}[tasks.pets]\nfile = "animals"\n[tasks.invalid]\nfile = ["a", "b"]\n',
    )
    assert load_task("mine.toml/pets").rows == load_task("mine.toml/animals").rows
    with pytest.raises(UsageError, match=r"invalid: file: .*\['a', 'b'\]"):
        load_task("mine.toml/invalid")
