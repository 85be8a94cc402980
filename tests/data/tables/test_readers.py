"""Tests of file format dispatch, read errors and the file size limit."""

import zipfile

import pandas as pd
import pytest

from hintmix import UsageError, load_task
from hintmix.data.tables import readers


@pytest.mark.parametrize(
    ("name", "write_dataframe"),
    [
        ("a.json", lambda dataframe, path: dataframe.to_json(path, orient="records")),
        ("a.jsonl", lambda dataframe, path: dataframe.to_json(path, orient="records", lines=True)),
        ("a.parquet", pd.DataFrame.to_parquet),
        ("a.xlsx", lambda dataframe, path: dataframe.to_excel(path, startrow=2, index=False)),
    ],
)
def test_read_file_returns_same_rows_for_every_format(
    tmp_path, sample_dataframe, sample_pairs, load_pairs, name, write_dataframe
):
    write_dataframe(sample_dataframe, str(tmp_path / name))
    assert load_pairs(tmp_path / name) == sample_pairs


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "input,output\né,a\n".encode("cp1252"), "not UTF-8"),
        ("a.jsonl", '{"input": "a", "output": "b"}\n{"input"\n', "Line 2 is not valid JSON"),
        ("a.xlsx", "input,output", "not a zip file"),
        ("a.parquet", "input,output", "a.parquet"),
        ("a.doc", "input,output", r"'\.doc'.*must end in one of"),
    ],
)
def test_read_file_reports_cause_when_file_invalid(write_file, name, content, message):
    with pytest.raises(UsageError, match=message):
        load_task(write_file(name, content))


def test_read_file_raises_before_parsing_when_file_exceeds_size_limit(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(readers.MAX_FILE_BYTES + 1)
    with pytest.raises(UsageError, match="over the limit of 1 GiB"):
        load_task(tmp_path / "a.csv")


def test_read_file_raises_when_uncompressed_size_exceeds_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "MAX_FILE_BYTES", 100_000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 200_000)
    pd.DataFrame({"input": ["a"] * 50_000, "output": "b"}).to_parquet(tmp_path / "a.parquet")
    for name in ("a.xlsx", "a.parquet"):
        with pytest.raises(UsageError, match="over the limit"):
            load_task(tmp_path / name)
