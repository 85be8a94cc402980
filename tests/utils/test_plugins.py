"""The names and hashes of users' code, within one process and across processes."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

from helpers.plugins import write_module
from hintmix.utils.plugins import get_plugin_name, load_plugin

MODULE_SOURCE = """
from functools import lru_cache

async def search(context, size=1): ...

@lru_cache
def score_cached(output, answers): ...

class Grader:
    def score(self, row, output, weight=1): ...
"""
SCRIPT_SOURCE = """
import dataclasses, json
from functools import partial
import user_code
from hintmix import Metric, methods
from hintmix.experiments.cell_id import describe_method
from hintmix.experiments.options import CellOptions, add_user_sections
from hintmix.utils.plugins import get_plugin_name

LABELS = {"yes", "no", "maybe", "CONSTANT"}

class ScriptSettings(methods.SettingsSection):
    section = "script"
    names: frozenset[str] = frozenset({"a", "b", "c", "d"})
    text: str = "CONSTANT"

async def search(context):
    return context.get_settings(ScriptSettings)

def is_label(text):
    return text in LABELS or is_label(text[1:])

@dataclasses.dataclass
class ScriptMetric(Metric):
    weight: int = 1

    def score(self, row, output):
        return is_label(output)

method = methods.Method("", search, settings=(ScriptSettings,))
plugins = {
    "script method": method,
    "script metric": ScriptMetric(),
    "script lambda": lambda row, output: any(is_label(word) for word in output.split()),
    "module method": methods.Method("", partial(user_code.search, size=2)),
    "module bound method": partial(user_code.Grader().score, weight=2),
    "module object": user_code.Grader(),
    "module attribute": lambda output, answers: user_code.score_cached(output, answers),
}
names = {key: get_plugin_name(value) for key, value in plugins.items()}
settings = add_user_sections(CellOptions, [names["script method"]])().settings
assert get_plugin_name(method) == names["script method"]
print(json.dumps(names | {"script settings": describe_method("", method, settings, ["script"])}))
"""


def name_plugins_in_new_process(hash_seed, script_source=SCRIPT_SOURCE):
    Path("script.py").write_text(script_source)
    environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
    command = [sys.executable, "script.py"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    return json.loads(process.stdout)


def test_name_changes_across_processes_only_when_reachable_code_changes():
    write_module("user_code", MODULE_SOURCE)
    names = name_plugins_in_new_process(1)

    def list_changed(new_names):
        return {key for key in names if new_names[key] != names[key]}

    edited_script = "# A comment.\n" + SCRIPT_SOURCE.replace("CONSTANT", "other")
    changed_keys = list_changed(name_plugins_in_new_process(2, edited_script))
    assert changed_keys == {key for key in names if key.startswith("script")}
    write_module("user_code", MODULE_SOURCE + "# edited\n")
    changed_keys = list_changed(name_plugins_in_new_process(3))
    assert changed_keys == {key for key in names if key.startswith("module")}


def test_source_hash_changes_only_when_edited_module_is_reloaded(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    write_module("user_code", MODULE_SOURCE)
    source_hash = load_plugin("user_code:search", "method").source_hash
    Path("user_code.py").write_text(MODULE_SOURCE + "# edited\n")
    assert load_plugin("user_code:search", "method").source_hash == source_hash
    module = importlib.reload(sys.modules["user_code"])
    assert load_plugin("user_code:search", "method").source_hash != source_hash
    assert get_plugin_name(module.score_cached) == "user_code:score_cached"
