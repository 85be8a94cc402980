"""Retries, HTTP errors and the API key, against a fake server."""

import threading

import pytest

from hintmix import UsageError
from hintmix.errors import EngineError


@pytest.mark.parametrize("status", [429, 500, 503])
def test_request_is_retried_after_transient_status(server, connect_model, status):
    responses = iter([(status, {}), "ok"])
    server.respond = lambda _: next(responses)
    assert connect_model(retries=1).generate(["a"]) == ["ok"]


def test_request_is_retried_when_retry_after_is_fractional(server, connect_model):
    def respond(_):
        return (429, {}, 2, {"Retry-After": "0.5"}) if len(server.bodies) == 1 else "ok"

    server.respond = respond
    assert connect_model(retries=1).generate(["a"]) == ["ok"]


def test_request_is_retried_after_timeout(server, connect_model):
    retry_received = threading.Event()

    def respond(_):
        if len(server.bodies) == 1:
            retry_received.wait(20)
            return "late"
        retry_received.set()
        return "ok"

    server.respond = respond
    assert connect_model(retries=3, timeout=0.5).generate(["a"]) == ["ok"]


@pytest.mark.parametrize(
    ("response", "expected_message", "expected_attempt_count"),
    [
        ((500, {"error": "internal failure"}), "HTTP 500.*internal failure", 2),
        ((400, {"error": "bad"}), "HTTP 400", 1),
        ((200, b"<html>"), "not valid.*<html>", 1),
        ((200, {"choices": [{"text": "", "finish_reason": "abort"}]}), "not valid.*abort", 1),
    ],
)
def test_request_raises_when_failure_persists(
    server, connect_model, response, expected_message, expected_attempt_count
):
    server.respond = lambda _: response
    with pytest.raises(EngineError, match=expected_message):
        connect_model(retries=1).generate(["a"])
    assert len(server.bodies) == expected_attempt_count


def test_api_key_is_sent_and_redacted_when_server_echoes_it(server, connect_model, monkeypatch):
    monkeypatch.setenv("HINTMIX_API_KEY", "s3cret")
    server.respond = lambda _: (401, {"error": "s3cret is wrong"})
    with pytest.raises(EngineError, match=r"\*\*\* is wrong"):
        connect_model().generate(["a"])
    assert server.headers[-1]["Authorization"] == "Bearer s3cret"


def test_password_in_url_is_rejected_without_being_quoted(server, connect_model):
    url = server.settings["server.url"].replace("http://", "http://me:s3cret@")
    with pytest.raises(UsageError, match="HINTMIX_API_KEY") as error:
        connect_model(url=url)
    assert "s3cret" not in str(error.value)


def test_api_key_with_line_break_is_rejected_without_being_quoted(connect_model, monkeypatch):
    monkeypatch.setenv("HINTMIX_API_KEY", "s3cret\nmore")
    with pytest.raises(UsageError, match=r"HINTMIX_API_KEY.*line break") as error:
        connect_model()
    assert "s3cret" not in str(error.value)
