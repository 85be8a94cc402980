"""Calls a server's JSON API with retries, and redacts the API key from every error message."""

import os
from typing import Any, TypeVar

import urllib3
from pydantic import ValidationError
from urllib3.exceptions import ConnectTimeoutError, HTTPError, InvalidHeader, MaxRetryError

from hintmix.errors import EngineDeadError, EngineError, UsageError
from hintmix.models.config import ServerSettings
from hintmix.utils.config import parse_json

T = TypeVar("T")

_RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)
_MAX_RETRY_DELAY_SECONDS = 120
_CONNECT_TIMEOUT_SECONDS = 10
_MAX_EXCERPT_LENGTH = 300


class RequestTimeoutError(EngineError):
    """No response arrived in time. The cause may be this request or the server."""


# Any other status concerns the server or the API key, so every other request would fail too.
_ERROR_TYPES_BY_STATUS: dict[int, type[EngineError]] = {
    **dict.fromkeys((400, 413, 422, 500), EngineError),
    **dict.fromkeys((408, 502, 504), RequestTimeoutError),
}


class _RetryPolicy(urllib3.Retry):
    """Caps the delay from a `Retry-After` header, and ignores a malformed one."""

    def parse_retry_after(self, retry_after: str) -> float:
        try:
            return min(super().parse_retry_after(retry_after), _MAX_RETRY_DELAY_SECONDS)
        except InvalidHeader:
            return 0  # For example a fraction of a second. Exponential backoff applies instead.


class HttpClient:
    """A thread-safe connection pool for `settings.url`, authenticated by `HINTMIX_API_KEY`."""

    def __init__(self, settings: ServerSettings, max_connections: int) -> None:
        self._url = settings.url
        self._api_key = os.environ.get("HINTMIX_API_KEY", "").strip()
        # `http.client` would reject such a header with an error message that contains the key.
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise UsageError(
                "HINTMIX_API_KEY contains a line break or another character that is not printable "
                "ASCII. Remove that character."
            )
        self._pool = urllib3.PoolManager(
            maxsize=max_connections,
            headers={"Authorization": f"Bearer {self._api_key}"} if self._api_key else None,
            timeout=urllib3.Timeout(connect=_CONNECT_TIMEOUT_SECONDS, read=settings.timeout),
            retries=_RetryPolicy(
                total=settings.retries,
                allowed_methods=None,
                status_forcelist=_RETRYABLE_STATUSES,
                backoff_factor=0.5,
                backoff_jitter=0.25,
                raise_on_status=False,
            ),
        )

    def request_json(self, path: str, response_type: type[T], body: Any = None) -> T:
        """POST `body` to `path`, or GET it without one, and parse the response as `response_type`.

        Raises:
            EngineDeadError: The server is unreachable, or would reject any request.
            RequestTimeoutError: The request timed out, or its connection was lost.
            EngineError: The server rejected this request, or its response is invalid.
        """
        url = f"{self._url}/{path}"
        try:
            response = self._pool.request("POST" if body else "GET", url, json=body, redirect=False)
        except HTTPError as error:
            cause = error.reason if isinstance(error, MaxRetryError) else error
            message = f"No response from {url}: {self._redact_excerpt(str(cause))}"
            if isinstance(cause, ConnectTimeoutError):
                raise EngineDeadError(message) from None
            raise RequestTimeoutError(message) from None
        try:
            if response.status == 200:
                return parse_json(response_type, response.data)
        except ValidationError:
            pass
        excerpt = self._redact_excerpt(response.data.decode(errors="replace"))
        if response.status == 200:
            raise EngineError(f"{url} returned a body that is not valid for this API: {excerpt}")
        error_type = _ERROR_TYPES_BY_STATUS.get(response.status, EngineDeadError)
        raise error_type(f"{url} returned HTTP {response.status}: {excerpt}")

    def close(self) -> None:
        """Close the pooled connections."""
        self._pool.clear()

    def _redact_excerpt(self, text: str) -> str:
        """Return the start of `text` with the API key masked.

        Some servers echo a rejected key, and error messages are stored in the run directory.
        """
        if self._api_key:
            text = text.replace(self._api_key, "***")
        return text[:_MAX_EXCERPT_LENGTH]
