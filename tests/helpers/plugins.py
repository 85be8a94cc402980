"""Writes users' plugin modules into the working directory."""

import importlib
import sys
from pathlib import Path

METHOD_SOURCE = """
from hintmix import methods


class FirstDemosSettings(methods.SettingsSection):
    section = "first_demos"

    count: int = 1


async def search(context):
    count = context.get_settings(FirstDemosSettings).count
    expert = methods.Expert(context.instruction, demos=methods.make_demos(context.train[:count]))
    item = methods.EvaluationItem(expert, context.validation)
    [scores] = await context.score_experts("scoring", [item])
    context.record_trace("scores", scores)
    return methods.PromptMixture(experts=(expert,))


async def use_no_prompt(context):
    return methods.PromptMixture(experts=(methods.Expert(),))


def score_input_length(row, output):
    return len(row.input) / 10


METHOD = methods.Method("The first training rows.", search, settings=(FirstDemosSettings,))
"""


def write_module(name, source):
    """Write the module `name`, and make the next import read it as a new process would."""
    Path(f"{name}.py").write_text(source)
    sys.modules.pop(name, None)
    importlib.invalidate_caches()
