"""Network timeouts, and a cache of connection failures so that an offline run waits only once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

TIMEOUT_SECONDS = 15
_FAILURE_TTL_SECONDS = 60
_MAX_HUB_TIMEOUT_SECONDS = 86_400
# Matched by class name: huggingface_hub uses requests or httpx, depending on its version.
_CONNECTION_ERROR_NAMES = {"ConnectionError", "ConnectError", "ConnectTimeout", "ReadTimeout"}

_failure_times_by_host: dict[str, float] = {}
"""The `time.monotonic()` of the last connection failure, by host."""


def cap_hub_timeouts() -> None:
    """Limit the `HF_HUB_*_TIMEOUT` values to one day.

    huggingface_hub's HTTP client raises OverflowError if one exceeds about 24 days.
    """
    from huggingface_hub import constants

    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), _MAX_HUB_TIMEOUT_SECONDS))


@contextmanager
def track_host_failures(host: str) -> Iterator[None]:
    """Convert a failure to connect to `host` inside the block to `ConnectionError`.

    For `_FAILURE_TTL_SECONDS` after a failure, raise it immediately without running the block.
    """
    connection_error = ConnectionError(f"{host} is unreachable")
    if (
        host in _failure_times_by_host
        and time.monotonic() - _failure_times_by_host[host] < _FAILURE_TTL_SECONDS
    ):
        raise connection_error
    try:
        yield
    except Exception as error:
        if type(error).__name__ not in _CONNECTION_ERROR_NAMES:
            raise
        _failure_times_by_host[host] = time.monotonic()
        raise connection_error from error
