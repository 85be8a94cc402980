"""Request bodies, concurrency and model lookup of the `server` engine, against a fake server."""

import socket
import threading

import pytest

from helpers.checkpoints import EOS_TOKEN_ID, make_byte_tokenizer
from hintmix import UsageError
from hintmix.errors import EngineDeadError, EngineError


def test_generate_sends_token_ids_and_only_standard_fields(server, connect_model):
    assert connect_model().generate(["Input: word2"], 20, "\n") == [" word2x"]
    [body] = server.bodies
    assert body["prompt"] == make_byte_tokenizer()("Input: word2").input_ids
    assert (body.pop("presence_penalty"), body.pop("frequency_penalty")) == (0, 0)
    assert set(body) == {"model", "prompt", "max_tokens", "temperature", "top_p", "stop", "seed"}


def test_generate_overrides_sampling_defaults_on_vllm(server, connect_model):
    server.card |= {"owned_by": "vllm", "max_model_len": 50}
    model = connect_model()
    model.generate(["a"], 4)
    assert (server.bodies[0]["repetition_penalty"], server.bodies[0]["top_k"]) == (1, 0)
    assert server.bodies[0]["stop_token_ids"] == [EOS_TOKEN_ID]
    with pytest.raises(UsageError, match=r"context\D*50\b"):
        model.generate(["a"], 60)


def test_generate_overrides_defaults_and_sends_distinct_seeds_on_llama_cpp(server, connect_model):
    server.card |= {"owned_by": "llamacpp", "meta": {"n_ctx": 50}}
    model = connect_model()
    for seed in (0, 1, 1 << 40 | 2):
        model.generate(["a", "a"], 4, temperature=1, seed=seed)
    assert model.checkpoint.max_model_len == 50
    assert {(body["top_k"], body["min_p"]) for body in server.bodies} == {(0, 0)}
    assert len({body["seed"] for body in server.bodies if body["seed"] < 1 << 32}) == 6


def test_generate_keeps_exactly_concurrency_requests_in_flight(server, connect_model):
    barrier, active_prompts, active_counts = threading.Barrier(3, timeout=20), [], []

    def respond(prompt):
        active_prompts.append(prompt)
        active_counts.append(len(active_prompts))
        barrier.wait()
        active_prompts.remove(prompt)
        return prompt[-1]

    server.respond = respond
    letters = list("abcdefghijkl")
    assert connect_model(concurrency=3).generate(letters) == letters
    assert max(active_counts) == 3


@pytest.mark.parametrize("is_responsive", [True, False])
def test_generate_raises_engine_dead_after_timeout_only_when_probe_fails(
    server, connect_model, is_responsive
):
    server.respond = lambda prompt: "x" if is_responsive and "slow" not in prompt else (504, {})
    with pytest.raises(EngineError) as error:
        connect_model().generate(["slow"])
    assert isinstance(error.value, EngineDeadError) != is_responsive


def test_generate_sends_at_most_four_stop_strings_to_vllm(server, connect_model):
    server.card |= {"owned_by": "vllm"}
    token_ids = make_byte_tokenizer().encode("abc5de1", add_special_tokens=False)
    server.respond = lambda _: (200, {"choices": [{"token_ids": token_ids}]})
    assert connect_model().generate(["a"], 20, list("12345")) == ["abc"]
    assert (server.bodies[0]["stop"], server.bodies[0]["return_token_ids"]) == (list("1234"), True)


def test_generate_rejects_temperature_above_two_on_vllm(server, connect_model):
    server.card |= {"owned_by": "vllm"}
    with pytest.raises(UsageError, match="temperature of at most 2"):
        connect_model().generate(["a"], temperature=3)
    assert not server.bodies


def test_load_raises_when_model_name_is_unknown(connect_model):
    with pytest.raises(UsageError, match="Did you mean 'tiny'"):
        connect_model(model="tinny")


def test_load_raises_when_connection_is_refused(connect_model):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        with pytest.raises(UsageError, match="Start the server"):
            connect_model(url=f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}")


@pytest.mark.parametrize(("owned_by", "expected"), [("vllm", 1024), ("llamacpp", 64)])
def test_default_concurrency_depends_on_server(server, connect_model, owned_by, expected):
    server.card |= {"owned_by": owned_by}
    assert connect_model().load().concurrency == expected


@pytest.mark.parametrize(("hard_limit", "expected"), [(4096, 1024), (512, 384)])
def test_concurrency_fits_open_file_limit(connect_model, monkeypatch, hard_limit, expected):
    limits = [512, hard_limit]

    def set_limits(_, requested_limits):
        if requested_limits[0] > hard_limit:
            raise ValueError("current limit exceeds maximum limit")
        limits[:] = requested_limits

    monkeypatch.setattr("resource.getrlimit", lambda _: limits)
    monkeypatch.setattr("resource.setrlimit", set_limits)
    assert connect_model(concurrency=1024).load().concurrency == expected
    assert expected < limits[0]
