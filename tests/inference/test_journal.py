"""`Journal`: torn writes, corruption, concurrent writers and format versions."""

from zlib import crc32

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hintmix import UsageError
from hintmix.inference.journal import Journal


def write_journal(directory, entries):
    journal = Journal(directory)
    for key, value in entries.items():
        journal[key] = value
    journal.close()
    return max(directory.glob("*.log"))


@given(st.lists(st.text(), min_size=1, max_size=5), st.data())
def test_truncated_journal_keeps_only_complete_lines(tmp_path_factory, texts, data):
    directory = tmp_path_factory.mktemp("journal")
    path = write_journal(directory, {f"k{n}": text for n, text in enumerate(texts)})
    truncated_content = path.read_bytes()[: data.draw(st.integers(0, path.stat().st_size))]
    path.write_bytes(truncated_content)
    journal = Journal(directory)
    values = [journal.read(f"k{n}", str) for n in range(len(texts)) if f"k{n}" in journal]
    assert values == texts[: max(0, truncated_content.count(b"\n") - 1)]


def test_journal_skips_and_logs_corrupt_line(tmp_path, caplog):
    path = write_journal(tmp_path, {"a": "one", "b": "two", "c": "three"})
    path.write_bytes(path.read_bytes().replace(b"two", b"ten"))
    assert [key in Journal(tmp_path) for key in "abc"] == [True, False, True]
    assert "1 corrupt lines" in caplog.text


def test_journal_merges_writers_and_prefers_older_file(tmp_path):
    first, second = Journal(tmp_path), Journal(tmp_path)
    first["a"], second["b"], second["same"], first["same"] = 1, 2, "second", "first"
    reader = Journal(tmp_path)
    assert [reader.read(key, object) for key in ("a", "b", "same")] == [1, 2, "first"]
    first.close()
    second.close()


def test_journal_reads_only_files_of_requested_tasks(tmp_path):
    for key, tasks in {"a": {"one"}, "b": {"one", "two"}, "c": {"three"}}.items():
        Journal(tmp_path, tasks)[key] = 1
    assert [key in Journal(tmp_path, {"two", "three"}) for key in "abc"] == [False, True, True]


def test_journal_rejects_newer_format_version(tmp_path):
    body = b'header {"version": 3}\n'
    (tmp_path / "1.log").write_bytes(b"%08x %s" % (crc32(body), body))
    with pytest.raises(UsageError, match="Upgrade hintmix"):
        Journal(tmp_path)
