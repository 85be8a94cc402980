"""Names and loads users' own metrics and methods.

Experiments and results refer to such an object by name. `module:attribute` names one that can be
imported. Any other, such as a lambda, gets a name that is valid only in this process.
"""

import importlib
import inspect
import logging
import secrets
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hintmix.errors import UsageError, format_error
from hintmix.utils.code_hash import hash_module, hash_object

log = logging.getLogger(__name__)

_FIND_MODULE_SCRIPT = (
    "import importlib.util, os, sys; sys.path.append(os.getcwd()); "
    "print(importlib.util.find_spec(sys.argv[1]).origin)"
)


class Plugin(NamedTuple):
    value: Any
    source_hash: str
    """Changes when the code does, so that results of the earlier code are not reused."""


_local_plugins: dict[str, Plugin] = {}


def is_plugin_name(name: object) -> bool:
    """Return whether `name` refers to a user's code, and not to a built-in metric or method."""
    return isinstance(name, str) and ":" in name


def get_plugin_name(value: Any) -> Any:
    """Return the name under which `load_plugin` returns `value`, as it is now.

    A string, None or other plain data is returned unchanged, for the caller to validate.
    """
    if isinstance(value, str):
        return str(value)
    if not callable(value) and type(value).__module__ in ("builtins", "datetime", "pathlib"):
        return value
    definition = _get_definition(value)
    module_name = definition.__module__
    name = f"{module_name}:{definition.__name__}"
    module = sys.modules.get(module_name)
    if hash_module(module_name) and getattr(module, definition.__name__, None) is value:
        return name
    try:
        source_hash = hash_object(value)
        name += f"@{source_hash[:8]}"
    except Exception as error:
        log.warning(
            "%s refers to a value that cannot be hashed (%s), so no earlier cell is reused.",
            name,
            format_error(error),
        )
        source_hash = secrets.token_hex(32)
        name += f"@{id(value):x}"
    _local_plugins[name] = Plugin(value, source_hash)
    return name


def load_plugin(name: str, role: str) -> Plugin:
    """Return the object that `name` refers to. `role` is `metric` or `method`, for errors."""
    if name in _local_plugins:
        return _local_plugins[name]
    module_name, _, attribute = name.partition(":")
    # A console script, unlike `python -m`, does not search the working directory.
    sys.path.append(working_directory := str(Path.cwd()))
    try:
        value = getattr(importlib.import_module(module_name), attribute)
    except Exception as error:
        raise UsageError(
            f"Cannot load the {role} {name!r} ({format_error(error)}). Expected module:name, with "
            "the module installed or in the working directory."
        ) from None
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(working_directory)]
    if source_hash := hash_module(module_name):
        return Plugin(value, source_hash)
    return _local_plugins[get_plugin_name(value)]


def is_importable_by_workers(name: str) -> bool:
    """Return whether a new process in the working directory would load the same, loaded, plugin.

    It would not find a module that is only beside the running script, or on a modified `sys.path`.
    """
    module_name = name.partition(":")[0]
    if name in _local_plugins or not hash_module(module_name):
        return False
    package_name = module_name.partition(".")[0]
    command = [sys.executable, "-P", "-c", _FIND_MODULE_SCRIPT, package_name]
    origin = subprocess.run(command, capture_output=True, text=True).stdout.rstrip("\n")
    return origin == str(getattr(sys.modules[package_name].__spec__, "origin", ""))


def _get_definition(value: Any) -> Any:
    """Return the function or class after which `value` is named."""
    if type(value).__module__.startswith("hintmix.") and hasattr(value, "search"):
        value = value.search  # A `Method`.
    while isinstance(value, partial):
        value = value.func
    value = inspect.unwrap(value)
    return value if inspect.isfunction(value) or inspect.ismethod(value) else type(value)
