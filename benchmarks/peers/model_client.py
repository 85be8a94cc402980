"""Gives another optimizer the same model access, prompts and metric as hintmix's methods have."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue
from threading import Thread
from time import sleep

from hintmix.core.prompt import Demo, Expert, Framing
from hintmix.core.rendering import build_task_request, render_meta_prompt
from hintmix.core.request import ModelOutput, PromptRequest, SamplingParams
from hintmix.core.task import Row
from hintmix.experiments.search_data import SearchData
from hintmix.inference.batcher import RequestBatcher
from hintmix.inference.generation import generate_outputs
from hintmix.inference.journal import Journal
from hintmix.inference.model import Model
from hintmix.utils.progress import Progress

_BATCH_WINDOW_SECONDS = 0.05
# Twice the limit on a hint in `autohint`, and longer than a small model's useful instructions.
_MAX_PROPOSAL_TOKENS = 192


class ThreadSafeBatcher:
    """Merges the blocking requests of many threads into shared engine calls."""

    def __init__(self, model: Model, journal: Journal) -> None:
        self._model = model
        self._batcher = RequestBatcher(lambda _: journal, Progress(False))
        self._queue: SimpleQueue[tuple[Future[list[ModelOutput]], PromptRequest]] = SimpleQueue()
        Thread(target=self._process_queue, daemon=True).start()

    def execute_request(self, request: PromptRequest) -> list[ModelOutput]:
        """Block until `request` completes, and return an output for each of its texts."""
        future: Future[list[ModelOutput]] = Future()
        self._queue.put((future, request))
        return future.result()

    def _process_queue(self) -> None:
        while True:
            pending = [self._queue.get()]
            sleep(_BATCH_WINDOW_SECONDS)
            pending += [self._queue.get() for _ in range(self._queue.qsize())]
            coroutines = {
                future: generate_outputs(self._model, "", [request]) for future, request in pending
            }
            for future, outcome in self._batcher.run_all([coroutines]):
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)


@dataclass
class ModelClient:
    """The model, for one optimizer on one task. It counts tokens as methods do, before caching."""

    batcher: ThreadSafeBatcher
    data: SearchData
    framings: dict[bool, Framing]
    """The result of hintmix's framing selection, by whether the prompt has demos."""
    demos: tuple[Demo, ...]
    """The demos of `few-shot`."""
    outputs: list[ModelOutput] = field(default_factory=list)
    """Every output so far."""

    @property
    def tokens_used(self) -> int:
        return sum(output.prompt_tokens + output.output_tokens for output in self.outputs)

    def generate_outputs(self, expert: Expert, texts: Sequence[str]) -> list[ModelOutput]:
        """Return the output of `expert` for each of `texts`."""
        framing, template = self.framings[bool(expert.demos)], self.data.options.settings.layout
        request = build_task_request(expert, texts, framing, template, self.data.sampling_params)
        return self._execute_request(request)

    def score_output(self, row: Row, output: ModelOutput) -> float:
        """Return the score of `output` for `row`, under the task's metric."""
        return self.data.scorer.score_output(row, output).score

    def generate_proposal(self, message: str, assistant_prefix: str, stop: str) -> str:
        """Sample a response to `message`. `assistant_prefix` holds a small model to a format."""
        prompt = render_meta_prompt(message, assistant_prefix, chat=True)
        params = SamplingParams(_MAX_PROPOSAL_TOKENS, (stop,), temperature=0.9, top_p=0.9)
        request = PromptRequest(lambda *_: prompt, (), params, seed=len(self.outputs))
        [output] = self._execute_request(request)
        return output.text

    def _execute_request(self, request: PromptRequest) -> list[ModelOutput]:
        outputs = self.batcher.execute_request(request)
        self.outputs.extend(outputs)
        return outputs
