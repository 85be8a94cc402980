"""Resolving a model directory, against a mock hub on the loopback interface."""

import pytest
from huggingface_hub import constants, get_session

from helpers.servers import run_http_server
from hintmix import UsageError
from hintmix.models import hub


def test_resolve_model_directory_caps_timeout_that_would_overflow(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with run_http_server(lambda *_: (404, {})) as url:
        monkeypatch.setattr(constants, "ENDPOINT", url)
        with pytest.raises(UsageError, match="404"):
            hub.resolve_model_directory("nobody/no-model")
        assert get_session().get(url, timeout=constants.HF_HUB_ETAG_TIMEOUT).status_code == 404
