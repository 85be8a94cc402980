"""Tests of delimiter, quoting and header detection in delimited text."""

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from hintmix import UsageError, load_task

# The `sample_pairs` fixture as CSV.
SAMPLE_CSV = 'input,output\n"one, two",NA\n"first\nsecond",007\n"say ""hi""; go",None\né,3.10\n'
VALUE = st.text('ab,;|"\t\n 0é', min_size=1).map(str.strip).filter(bool)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(SAMPLE_CSV, id="unmodified"),
        pytest.param("\ufeff" + SAMPLE_CSV.replace("\n", "\r\n"), id="bom-and-crlf"),
        pytest.param(SAMPLE_CSV.replace("input,output", " Text , LABEL "), id="padded-header"),
        pytest.param("Tickets, March\n\n" + SAMPLE_CSV + ",\n\n", id="title-and-empty-rows"),
        pytest.param(SAMPLE_CSV.replace("é,", "\n,\ninput,output\né,"), id="repeated-header"),
    ],
)
def test_read_delimited_text_accepts_layout_variants(write_file, load_pairs, sample_pairs, text):
    assert load_pairs(write_file("DATA.CSV", text)) == sample_pairs


@pytest.mark.parametrize(
    ("preamble", "delimiter", "has_index_column"),
    [("", ";", False), ("sep=;\n", ";", True), ("", "\t", False)],
)
def test_read_delimited_text_detects_delimiter(
    write_file, load_pairs, sample_dataframe, sample_pairs, preamble, delimiter, has_index_column
):
    text = preamble + sample_dataframe.to_csv(sep=delimiter, index=has_index_column)
    assert load_pairs(write_file("DATA.CSV", text)) == sample_pairs


@given(
    pairs=st.lists(st.tuples(VALUE, VALUE), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
)
def test_read_delimited_text_round_trips_any_values(write_file, load_pairs, pairs, delimiter):
    # A TSV value with both a tab and a newline is rejected, because it may be several rows.
    has_ambiguous_value = any({"\t", "\n"} <= set(value) for pair in pairs for value in pair)
    assume(not (delimiter == "\t" and has_ambiguous_value))
    text = pd.DataFrame(pairs, columns=["input", "output"]).to_csv(sep=delimiter, index=False)
    assert load_pairs(write_file("a.csv", text)) == pairs


def test_read_delimited_text_keeps_leading_quote_in_unquoted_tsv(write_file, load_pairs):
    path = write_file("a.tsv", 'text\tlabel\n"Wow" she said\tgood\nplain\tbad\n')
    assert load_pairs(path) == [('"Wow" she said', "good"), ("plain", "bad")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "input,output\none, two,three\n", r"Row 2 has more values \(3\)"),
        ("a.csv", 'input,output\n"open,a\nb,c\n', "unmatched or unescaped quote"),
        ("a.csv", "message,intent\nhow do I pay,question\n", "one of: 'message', 'intent'"),
        ("a.tsv", 'text\tlabel\n"Start\ta\nmiddle\tb\nend"\tb\n', "looks like several rows"),
        ("a.csv", "", "table is empty"),
    ],
)
def test_read_delimited_text_reports_cause_when_file_invalid(write_file, name, text, message):
    with pytest.raises(UsageError, match=message):
        load_task(write_file(name, text))
