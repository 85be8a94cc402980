"""Tests of `fetch_file`, against a loopback HTTP server."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from helpers.servers import run_http_server
from hintmix import UsageError
from hintmix.data.benchmarks import downloads

CONTENT = b'{"examples": [1, 2, 3]}'
CONTENT_HASH = hashlib.sha256(CONTENT).hexdigest()
COMMIT = "c" * 40


@pytest.fixture
def file_server(monkeypatch):
    """Replace GitHub with a server that returns `response` and records `requested_paths`."""
    state = SimpleNamespace(response=(200, CONTENT), requested_paths=[])

    def handle_request(request, _body):
        state.requested_paths.append(request.path)
        return state.response

    monkeypatch.delenv("HINTMIX_MIRROR")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with run_http_server(handle_request) as url:
        monkeypatch.setattr(downloads, "GITHUB_RAW_URL", url)
        yield state


def fetch_task_file(sha256=CONTENT_HASH):
    return downloads.fetch_file("owner/repo", COMMIT, "data/task.json", sha256)


@pytest.mark.parametrize("sha256", [CONTENT_HASH, None])
def test_fetch_file_downloads_once_from_pinned_commit(file_server, sha256):
    assert fetch_task_file(sha256).read_bytes() == fetch_task_file(sha256).read_bytes() == CONTENT
    assert file_server.requested_paths == [f"/owner/repo/{COMMIT}/data/task.json"]


@pytest.mark.parametrize(
    ("response", "sha256"),
    [
        pytest.param((200, CONTENT.replace(b"3", b"4")), CONTENT_HASH, id="altered"),
        pytest.param((200, CONTENT[:9]), CONTENT_HASH, id="truncated"),
        pytest.param((200, CONTENT[:9]), None, id="truncated-without-hash"),
        pytest.param((200, CONTENT[:9], len(CONTENT)), None, id="shorter-than-content-length"),
        pytest.param((404, b"{}"), None, id="not-found"),
    ],
)
def test_fetch_file_raises_and_caches_nothing_when_download_invalid(
    file_server, tmp_path, response, sha256
):
    file_server.response = response
    with pytest.raises(UsageError, match=r"owner/repo/data/task\.json"):
        fetch_task_file(sha256)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_fetch_file_verifies_against_first_download_when_sha256_missing(file_server):
    fetch_task_file(sha256=None).write_bytes(b"{}")
    assert fetch_task_file(sha256=None).read_bytes() == CONTENT
    fetch_task_file(sha256=None).unlink()
    file_server.response = (200, b"{}")
    with pytest.raises(UsageError, match="altered"):
        fetch_task_file(sha256=None)


@pytest.mark.parametrize("sha256", [CONTENT_HASH, None])
def test_fetch_file_supports_concurrent_downloads(file_server, sha256):
    with ThreadPoolExecutor(12) as executor:
        contents = executor.map(lambda _: fetch_task_file(sha256).read_bytes(), range(12))
        assert set(contents) == {CONTENT}


def test_fetch_file_verifies_hash_of_mirrored_file(tmp_path, monkeypatch):
    mirror_path = tmp_path / "owner/repo/data/task.json"
    mirror_path.parent.mkdir(parents=True)
    mirror_path.write_bytes(CONTENT)
    monkeypatch.setenv("HINTMIX_MIRROR", str(tmp_path))
    assert fetch_task_file() == mirror_path
    mirror_path.write_bytes(b"{}")
    with pytest.raises(UsageError, match=f"has SHA-256 .*, expected {CONTENT_HASH}"):
        fetch_task_file()
