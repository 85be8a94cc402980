"""Hashes users' code, so that a result is reused only while the code that made it is unchanged."""

import hashlib
import pickle
import sys
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from hintmix.utils.hashing import hash_file

_LRU_CACHE_TYPE = type(lru_cache(print))

# By module name: the spec of its latest import or reload, and its file's hash when first seen.
_module_hashes: dict[str, tuple[object, str]] = {}


def hash_module(module_name: str) -> str | None:
    """Return the hash of a loaded module's file, or None for the running script or a notebook.

    Editing the file changes the hash only after a reload, because until then the old code runs.
    """
    module = sys.modules.get(module_name)
    path = getattr(module, "__file__", None)
    if not module or not path or module_name == "__main__":
        return None
    if module_name not in _module_hashes or _module_hashes[module_name][0] is not module.__spec__:
        _module_hashes[module_name] = module.__spec__, hash_file(Path(path))
    return _module_hashes[module_name][1]


def hash_object(value: Any) -> str:
    """Hash `value` with its attributes, its code, and all that this code refers to.

    Raises whatever pickling raises, if any of that cannot be pickled.
    """
    hasher = hashlib.sha256()
    pickler = _CodePickler(SimpleNamespace(write=hasher.update), protocol=5)
    pickler.fast = True  # With a memo, the bytes would depend on which equal objects are identical.
    pickler.dump(value)
    return hasher.hexdigest()


class _CodePickler(pickle.Pickler):
    """Replaces code with descriptions that are equal in every process. It is never unpickled."""

    def __init__(self, file: Any, protocol: int) -> None:
        super().__init__(file, protocol)
        self._visited_ids: set[int] = set()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, ModuleType):
            return value.__name__, _hash_dependency(value.__name__)
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, FunctionType | type):
            return self._describe_definition(value)
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, cached_property):
            return [value.func]
        if type(value).__module__.startswith("torch"):
            raise TypeError(f"a {type(value).__name__} may be too large to hash")
        if isinstance(value, classmethod | staticmethod):
            return [value.__func__]
        if isinstance(value, _LRU_CACHE_TYPE):  # Pickling would record only its name.
            return [value.__wrapped__]
        return None

    def _describe_definition(self, value: Any) -> tuple[Any, ...]:
        module_name = str(value.__module__)
        reference = module_name, value.__qualname__, _hash_dependency(module_name)
        is_in_file = module_name in sys.stdlib_module_names or hash_module(module_name)
        is_top_level = "<" not in value.__qualname__ and not getattr(value, "__closure__", None)
        if (is_in_file and is_top_level) or id(value) in self._visited_ids:
            return reference
        self._visited_ids.add(id(value))
        if isinstance(value, type):
            members = {
                name: member
                for name, member in vars(value).items()
                if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
                if not name.startswith("__annotate")  # Its closure is the entire namespace.
            }
            # pydantic moves the defaults of a model's fields out of the class.
            for name, field in getattr(value, "model_fields", {}).items():
                members[name] = field.default, field.default_factory
            return reference, value.__bases__, members
        names = sorted(set(_list_names(value.__code__)) & value.__globals__.keys())
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        defaults = value.__defaults__, value.__kwdefaults__
        return reference, value.__code__, defaults, closure, [value.__globals__[n] for n in names]


def _hash_dependency(module_name: str) -> str | None:
    """Ignore hintmix and the standard library, so that upgrading them keeps results valid."""
    package_name = module_name.partition(".")[0]
    is_ignored = package_name == "hintmix" or package_name in sys.stdlib_module_names
    return None if is_ignored else hash_module(module_name)


def _list_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)
