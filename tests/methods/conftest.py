"""Fixtures for testing search methods on explicit rows."""

import pytest

from helpers.fakes import make_rows
from hintmix.core.task import Task
from hintmix.experiments.options import CellOptions
from hintmix.experiments.search_context import ModelSearchContext
from hintmix.experiments.search_data import build_search_data
from hintmix.inference.batcher import RequestBatcher
from hintmix.inference.journal import Journal
from hintmix.methods.registry import METHODS
from hintmix.utils.config import expand_dotted_keys
from hintmix.utils.progress import Progress


@pytest.fixture
def run_search():
    """Return a function that runs a method on the given rows, without candidate pruning.

    The function returns the `PromptMixture` and the search context.
    """

    def run_method(
        method, model, train, validation, settings=(), framing="completion", seed=0, **task_fields
    ):
        options = CellOptions.parse(
            {
                "framing": framing,
                "settings": expand_dotted_keys(
                    {"shortcuts.drop_candidates": False} | dict(settings)
                ),
            }
        )
        task = Task("task", (), **{"metric": "exact"} | task_fields)
        rows = make_rows(train, "t"), make_rows(validation, "v")
        search_data = build_search_data(task, seed, *rows, options, model.checkpoint)
        context = ModelSearchContext(search_data, model, journal := Journal())
        batcher = RequestBatcher(lambda _: journal, Progress(False))
        return batcher.run(METHODS[method].search(context)), context

    return run_method
