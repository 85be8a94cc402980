"""Tests of the conversion from a table to task rows."""

import pytest

from hintmix import UsageError, load_task


def test_extract_rows_splits_answers_only_with_answer_separator(write_file, load_pairs):
    path = write_file("a.csv", "input,output\nbig,large | huge\nodd,strange\n")
    assert load_pairs(path, answer_separator="|") == [("big", "large", "huge"), ("odd", "strange")]
    assert load_pairs(path)[0] == ("big", "large | huge")


def test_collect_header_raises_when_record_is_not_an_object(write_file):
    with pytest.raises(UsageError, match=r"Row 1 must be an object.*got int"):
        load_task(write_file("a.json", "[1]"))
