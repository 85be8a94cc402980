"""A fake model, engine and encoder whose outputs the test defines, and task builders."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from helpers.checkpoints import CHAT_TEMPLATE, EOS_TOKEN_ID, make_byte_tokenizer
from hintmix.core.request import SamplingParams
from hintmix.core.task import Row, SplitSizes, Task
from hintmix.core.vectors import Embedding
from hintmix.engines.base import Completion, EngineRequest, make_logprob_completion
from hintmix.engines.spec import EngineSpec
from hintmix.inference.model import Model
from hintmix.models.checkpoint import Checkpoint
from hintmix.models.config import ModelSettings
from hintmix.models.tokenizer import PromptTokenizer
from hintmix.utils.hashing import hash_json

# Journal directory names and prompts in tests/formats/ depend on this string: do not change it.
FAKE_NAME = "scripted"


def make_completion(text, stops, max_tokens):
    """Apply `stops` and `max_tokens` to `text` as an engine would, with one token per character."""
    generated_text = text[:max_tokens]
    stop_offsets = [generated_text.find(stop) for stop in stops if stop in generated_text]
    if stop_offsets:
        return Completion(generated_text[: min(stop_offsets)], min(stop_offsets) + 1, False)
    return Completion(generated_text, min(len(text) + 1, max_tokens), len(text) >= max_tokens)


def make_request(token_id, **overrides):
    """Build an `EngineRequest` whose prompt is the single token `token_id`."""
    fields = {"sampling_params": SamplingParams(4)} | overrides
    return EngineRequest(np.array([token_id], dtype=np.int32), **fields)


class FakeEngine:
    """An engine that calls `respond`. It records batch sizes (`calls`), requests and prompts."""

    def __init__(self, respond, tokenizer):
        self.respond, self.tokenizer = respond, tokenizer
        self.calls, self.requests, self.prompts = [], [], []
        self.start_count = 0

    def start(self):
        self.start_count += 1
        return self

    def generate(self, requests):
        self.calls.append(len(requests))
        for index, request in enumerate(requests):
            prompt = self.tokenizer.decode(request.prompt_token_ids.tolist())
            response = self.respond(prompt)
            self.requests.append(request)
            self.prompts.append(prompt)
            if callable(response):
                response = response(request)
            yield index, self._build_completion(request, response)

    def _build_completion(self, request, response):
        if request.logprob_token_ids:
            # A text response gives its first character a higher logit than all others.
            logits = response if isinstance(response, dict) else {response.strip()[:1]: 1}
            tokens = (self.tokenizer.decode([token_id]) for token_id in request.logprob_token_ids)
            return make_logprob_completion(logits.get(token, 0) - 10 for token in tokens)
        text = max(response, key=response.get) if isinstance(response, dict) else response
        params = request.sampling_params
        return make_completion(text, params.stop, params.max_tokens)

    def close(self):
        pass


def make_fake_model(respond, *, template=CHAT_TEMPLATE, max_model_len=8192, **settings):
    """Build a `Model` that runs on a `FakeEngine`, which is exposed as `model.engine`.

    Args:
        respond: Maps the prompt text to the output text, to a dict of logits by character, or to
            a function that takes the `EngineRequest` and returns either.
        template: The chat template, or None for a base model.
        context: The context length in tokens.
        **settings: Fields of `ModelSettings`.
    """
    byte_tokenizer = make_byte_tokenizer(template)
    engine = FakeEngine(respond, byte_tokenizer)
    checkpoint = Checkpoint(
        directory=Path(FAKE_NAME),
        config=SimpleNamespace(dtype=None),
        tokenizer=PromptTokenizer(byte_tokenizer, ModelSettings(**settings)),
        max_model_len=max_model_len,
        eos_token_ids=frozenset([EOS_TOKEN_ID]),
        trust_remote_code=False,
    )
    fingerprint = {"engine": FAKE_NAME, "dtype": ""}
    model = Model(
        FAKE_NAME, EngineSpec(checkpoint, fingerprint, engine.start, supports_drafts=True)
    )
    model.engine = engine
    return model


def make_model_from_generate(generate):
    """Build a `Model` without a checkpoint, whose engine's `generate` method is `generate`."""
    engine = SimpleNamespace(generate=generate, close=lambda: None)
    return Model(FAKE_NAME, EngineSpec(None, {"engine": FAKE_NAME, "dtype": ""}, lambda: engine))


class FakeEncoder:
    """An encoder that maps each text to the vector `embed_text(text)`."""

    hash = FAKE_NAME

    def __init__(self, embed_text):
        self.embed_text = embed_text

    def embed(self, texts):
        vectors = np.array([self.embed_text(text) for text in texts], dtype=np.float32)
        return Embedding(vectors, hash_json(list(texts)))

    embed_uncached = embed


def get_last_input(prompt):
    """Return the input that `prompt` asks the model to answer."""
    return re.findall(r"Input: (.*)", prompt)[-1]


def get_instruction(prompt):
    """Return the instruction in `prompt`, including hints, or "" if there is none."""
    match = re.search(r"Instruction: (.*?)\n\n", prompt, re.DOTALL)
    return match[1] if match else ""


def get_demo_inputs(prompt):
    """Return the inputs of the demos in `prompt`, in order."""
    return re.findall(r"Input: (.*)", prompt)[:-1]


def is_proposal(prompt):
    """Return whether `prompt` requests an APE instruction proposal."""
    return prompt.endswith("The instruction was to")


def respond_correctly(prompt):
    """Return the correct output for a prompt of `make_word_task`."""
    return f" {get_last_input(prompt)}x"


def make_rows(pairs, prefix=""):
    """Build rows from (input, answer) `pairs`. Each row ID is `prefix` plus the row index."""
    return tuple(Row(f"{prefix}{n}", text, (answer,)) for n, (text, answer) in enumerate(pairs))


def make_word_task(row_count=60, **overrides):
    """Build a task of `rows` rows whose answer is the input plus "x", with `overrides` applied."""
    pairs = [(f"word{n}", f"word{n}x") for n in range(row_count)]
    defaults = {
        "instruction": "Add an x.",
        "metric": "exact",
        "sizes": SplitSizes(train=20, test=10),
    }
    return Task("words", make_rows(pairs), **defaults | overrides)
