"""Accuracy of the token estimate that `prepare` returns."""

import pytest

import hintmix
from hintmix.methods.registry import METHODS


@pytest.mark.parametrize("method", METHODS)
def test_estimated_tokens_approximate_actual_tokens(method, server, tiny_model, mock_encoder):
    mock_encoder(lambda text: [sum(text.encode()) % 17, len(text)])
    server.respond = lambda prompt: f" Idea {sum(prompt.encode())}, " + "and so on " * 2 + "."
    settings = server.settings | {"ape.candidates": 4, "autohint.max_tokens": 50}
    settings |= {"shortcuts.drop_candidates": False}
    options = {"models": tiny_model, "engine": "server", "methods": method, "settings": settings}
    options |= {"framing": "completion", "validation": 8}
    [estimate] = hintmix.prepare("starter/tickets", **options)
    [(_, cell)] = hintmix.run("starter/tickets", **options).done
    assert 0.6 < estimate.tokens / cell.tokens < 1.6
