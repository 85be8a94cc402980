"""Tests of column selection and value formatting."""

import json

import pandas as pd
import pytest

from hintmix import UsageError, load_task


def test_load_task_joins_multiple_input_columns_and_accepts_answer_list(write_file, load_pairs):
    record = {"Premise": "p", "hypothesis": "h\u2028i", "ok": ["yes", 1], "note": "x"}
    path = write_file("a.jsonl", json.dumps(record, ensure_ascii=False))
    pairs = load_pairs(path, input=["premise", "hypothesis"], output="ok")
    assert pairs == [("Premise: p\nhypothesis: h\u2028i", "yes", "1")]


def test_format_value_preserves_json_number_literals(write_file, load_pairs):
    text = '{"input": [1.5, 3], "output": {"price": 3.5}}\n{"input": 3.10, "output": 39.0}'
    expected = [("[1.5, 3]", '{"price": 3.5}'), ("3.10", "39")]
    assert load_pairs(write_file("a.jsonl", text)) == expected


def test_format_value_preserves_workbook_integers_and_dates(load_pairs):
    pd.DataFrame({"input": [7], "output": [pd.Timestamp("2024-01-05")]}).to_excel("a.xlsx")
    assert load_pairs("a.xlsx") == [("7", "2024-01-05")]


@pytest.mark.parametrize("text", [",text,team\n0,a,b\n", "text;team;;\na;b;;\n"])
def test_resolve_never_selects_unnamed_column_as_input(write_file, load_pairs, text):
    assert load_pairs(write_file("a.csv", text), output="team") == [("a", "b")]


@pytest.mark.parametrize(
    "text",
    ["id,Source,Target\n1,Hund,dog", "source,label\nHund,dog", "text,source,label\nHund,web,dog"],
)
def test_resolve_selects_source_column_only_with_target_or_two_columns(write_file, text):
    assert load_task(write_file("a.csv", text)).rows[0].input == "Hund"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("body,team\na,b\n", "Pass --input with one of: 'body', 'team'"),
        ("body,source,label\nHund,web,dog", "Cannot infer the input column"),
        ("text,label,answer\na,b,c\n", "Cannot infer the output column"),
        ("input,output,output\na,b,c\n", "Cannot infer the output column"),
    ],
)
def test_resolve_raises_when_column_missing_or_ambiguous(write_file, text, message):
    with pytest.raises(UsageError, match=message):
        load_task(write_file("a.csv", text))


def test_load_task_raises_when_input_has_lone_surrogate(write_file):
    path = write_file("a.jsonl", '{"input": "cut \\ud83d", "output": "a"}')
    with pytest.raises(UsageError, match=r"Row 1 contains the lone surrogate '\\ud83d'"):
        load_task(path)
