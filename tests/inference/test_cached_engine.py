"""Caching of completions that were stopped early."""

import numpy as np

from helpers.fakes import make_model_from_generate
from hintmix.core.request import EarlyStopCondition, SamplingParams
from hintmix.engines.base import Completion, EngineRequest
from hintmix.inference.batcher import RequestBatch, RequestBatcher
from hintmix.inference.journal import Journal
from hintmix.utils.progress import Progress


def test_early_stopped_completion_is_reused_only_for_same_condition():
    served_conditions = []

    def generate(requests):
        for index, request in enumerate(requests):
            served_conditions.append(request.early_stop and request.early_stop.name)
            stopped_early = request.early_stop is not None
            yield index, Completion("partial" if stopped_early else "full", 1, False, stopped_early)

    model = make_model_from_generate(generate)

    async def request_texts(*names):
        conditions = [name and EarlyStopCondition(name, bool) for name in names]
        requests = [
            EngineRequest(np.ones(1, np.int32), SamplingParams(4), early_stop=early_stop)
            for early_stop in conditions
        ]
        return [completion.text for completion in await RequestBatch(model, "", requests)]

    batcher = RequestBatcher(lambda _: Journal(), Progress(False))
    outputs = [
        batcher.run(request_texts(*names)) for names in (["a"], ["a", "b"], [None, "c"], ["d"])
    ]
    assert outputs == [["partial"], ["partial", "partial"], ["full", "full"], ["full"]]
    assert served_conditions == ["a", "b", None]
