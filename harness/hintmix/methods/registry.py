"""The built-in methods and their settings by name, and the loader of users' methods."""

from dataclasses import replace

from hintmix.errors import UsageError, make_unknown_name_error
from hintmix.methods import baselines
from hintmix.methods.ape import APE, APE_CENTROIDS, APE_DEMOS, ApeSettings
from hintmix.methods.auto.search import AUTO
from hintmix.methods.auto.settings import AutoSettings
from hintmix.methods.autohint.search import AUTOHINT, AUTOHINT_FEW_SHOT
from hintmix.methods.autohint.settings import AutoHintSettings
from hintmix.methods.base import Method, SearchFunction, is_async_callable
from hintmix.methods.mop import MOP, MopSettings
from hintmix.methods.settings import (
    DemoSettings,
    EmbeddingSettings,
    ShortcutSettings,
)
from hintmix.utils.config import StrictModel
from hintmix.utils.plugins import is_plugin_name, load_plugin

MethodArgument = str | Method | SearchFunction
"""A built-in method's name, `module:name`, a `Method`, or an async search function."""

METHODS = {
    "zero-shot": baselines.ZERO_SHOT,
    "few-shot": baselines.FEW_SHOT,
    "knn": baselines.KNN,
    "ape": APE,
    "ape-demos": APE_DEMOS,
    "ape-centroids": APE_CENTROIDS,
    "mop": MOP,
    "autohint": AUTOHINT,
    "autohint-few-shot": AUTOHINT_FEW_SHOT,
    "auto": AUTO,
}
BASELINE_METHODS = ("zero-shot", "few-shot", "knn")
"""The methods that give every model the same instruction and demos."""


class MethodSettings(StrictModel):
    """The built-in methods' settings. Their defaults are the papers', where those give one."""

    shortcuts: ShortcutSettings = ShortcutSettings()
    demos: DemoSettings = DemoSettings()
    embedding: EmbeddingSettings = EmbeddingSettings()
    ape: ApeSettings = ApeSettings()
    mop: MopSettings = MopSettings()
    autohint: AutoHintSettings = AutoHintSettings()
    auto: AutoSettings = AutoSettings()


def find_method(name: str) -> Method:
    """Return the built-in method `name`, or import the user's method `module:name`."""
    if is_plugin_name(name):
        return _load_user_method(name)
    if name not in METHODS:
        error = make_unknown_name_error("method", str(name), METHODS)
        raise UsageError(f"{error} Or name your own: module:name.")
    return METHODS[name]


def _load_user_method(name: str) -> Method:
    method, source_hash = load_plugin(name, "method")
    if is_async_callable(method):
        method = Method(name, method)
    if not isinstance(method, Method):
        raise UsageError(
            f"The method {name!r} is a {type(method).__name__}. Expected a Method, or an async "
            "function that takes a SearchContext."
        )
    # Framing selection for a prompt with demos depends on `demos.count`.
    if not method.uses_demos:
        method = replace(method, settings=(*method.settings, DemoSettings))
    return replace(method, source_hash=source_hash)


# These methods give every model the same instruction and demos.
