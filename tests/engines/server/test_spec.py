"""Resolution of the `server` engine, against a fake server."""

import pytest

from helpers.mock_gpus import resolve_spec
from hintmix import UsageError


@pytest.mark.parametrize(("owner", "expected"), [("vllm", True), ("llamacpp", False)])
def test_supports_logprobs_only_on_vllm_server(tiny_model, server, owner, expected):
    server.card |= {"owned_by": owner}
    spec = resolve_spec(tiny_model, "server", settings=server.settings)
    assert spec.supports_logprobs == expected
    assert (spec.supports_drafts, spec.target_batch_size) == (False, 8192)


def test_resolve_raises_when_dtype_set(tiny_model, server):
    with pytest.raises(UsageError, match="--dtype float32"):
        resolve_spec(tiny_model, "server", "float32", settings=server.settings)
