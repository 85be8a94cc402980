"""`predict`: copy an input file and add prediction columns."""

import csv
import io
import json
from datetime import datetime
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

import hintmix
from helpers.fakes import get_last_input, make_fake_model
from hintmix import Prompt, UsageError
from hintmix.inference import file_prediction

BASE_PROMPT = {
    "experts": [{}],
    "framing": "completion",
    "decoding": {"max_tokens": 30, "stop": ["\n"]},
    "metric": "exact",
}


def make_prompt(**overrides):
    return Prompt.parse(BASE_PROMPT | overrides)


def make_uppercase_model():
    return make_fake_model(lambda text: f" {get_last_input(text).upper()}")


def run_predict(name, text, out="out.csv", prompt=None, model=None, **options):
    """Write `text` to the file `name`, run `predict` on it, and return the output's CSV rows."""
    Path(name).write_bytes(text.encode())
    hintmix.predict(
        prompt or make_prompt(), name, model or make_uppercase_model(), out=out, **options
    )
    with Path(out).open(newline="") as file:
        return list(csv.reader(file))


def test_predict_preserves_rows_columns_and_order():
    text = "\ufeffExport\r\n\r\nid;Text;;id\r\n007;b;x;NA\r\n"
    text += ';;;\r\n2;;y;None\r\n3;a;"1\r\n2";\r\n4;b\r\n'
    assert run_predict("in.csv", text) == [
        ["id", "Text", "", "id", "prediction", "prediction_note"],
        ["007", "b", "x", "NA", "B", ""],
        ["2", "", "y", "None", "", "no input"],
        ["3", "a", "1\r\n2", "", "A", ""],
        ["4", "b", "", "", "B", ""],
    ]
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "out.csv"]


def test_predict_preserves_commas_and_blank_rows_in_single_column():
    rows = run_predict(
        "in.csv", 'My tickets\ntext\n"a, b"\n\nc, d\ntext\n\n', prompt=make_prompt(columns=["text"])
    )
    assert [row[1] for row in rows] == ["prediction", "A, B", "", "C, D", "TEXT"]


@pytest.mark.parametrize(
    ("columns", "header", "input_columns", "expected_input"),
    [
        (["Ticket"], "text,ticket", (), "2"),
        (["Ticket"], "text,other", (), "1"),
        (["Ticket"], "a,b", "b", "2"),
        (["A", "B"], "b,a", (), "A: 2\nB: 1"),
        (["A", "B"], "x,y", ("x", "y"), "A: 1\nB: 2"),
    ],
)
def test_predict_formats_input_as_in_training(columns, header, input_columns, expected_input):
    model = make_uppercase_model()
    run_predict(
        "in.csv",
        f"{header}\n1,2\n",
        prompt=make_prompt(columns=columns),
        model=model,
        input=input_columns,
    )
    assert model.engine.prompts[0].endswith(f"Input: {expected_input}\nOutput:")


def test_predict_writes_canonical_labels_and_flags_unparsed_outputs():
    prompt = make_prompt(metric="choice", labels=[["NA"], ["007"], ["Spam"]])
    rows = run_predict("in.csv", "text,prediction\nna,\n007.,\nit is spam,\nham,\n", prompt=prompt)
    assert [row[2:] for row in rows] == [
        ["prediction_2", "prediction_2_note"],
        *([label, ""] for label in ("NA", "007", "Spam")),
        ["HAM", "unparsed"],
    ]


FORMULA_TEXTS = ["=1+1", "@sum(a1)", "+a1", "-a1", " =2"]


def test_predict_escapes_formulas():
    lines = "".join(json.dumps({"text": text, "=head": -1.5}) + "\n" for text in FORMULA_TEXTS)
    header, *rows = run_predict("in.jsonl", lines)
    assert header[1] == "'=head"
    assert [row[:3] for row in rows] == [
        [f"'{text}", "-1.5", f"'{text.strip().upper()}"] for text in FORMULA_TEXTS
    ]

    hintmix.predict(make_prompt(), "in.jsonl", make_uppercase_model(), out="out.xlsx")
    cells = [cell for row in openpyxl.load_workbook("out.xlsx").active.rows for cell in row]
    assert not [cell for cell in cells if cell.data_type == "f"]
    assert [cell.value for cell in cells[4::4]] == FORMULA_TEXTS


@pytest.mark.parametrize("extension", ["csv", "tsv", "json", "jsonl", "parquet", "xlsx"])
def test_predict_output_round_trips_in_every_format(extension):
    texts = ["007", "NA", 'é, "so"\tand', "two\nlines"]
    table = {"text": texts, "when": [datetime(2024, 5, 6, 7)] * 4, "id": [2**60, 1, None, 3]}
    parquet.write_table(pyarrow.table(table), "in.parquet")
    model = make_fake_model(lambda _: " 010")
    hintmix.predict(make_prompt(), "in.parquet", model, out=f"out.{extension}")
    rows = hintmix.load_task(f"out.{extension}", output="prediction").rows
    assert [(row.input, row.answers) for row in rows] == [(text, ("010",)) for text in texts]
    assert hintmix.load_task(f"out.{extension}", output="id").rows[0].answers == (str(2**60),)
    if extension == "parquet":
        assert parquet.read_table("out.parquet", columns=[*table]).equals(pyarrow.table(table))


def test_predict_handles_values_that_output_format_cannot_represent():
    Path("in.jsonl").write_text('{"text": "a", "n": NaN, "cut": "\\ud83d\\u0001"}')
    for extension in ("jsonl", "parquet", "xlsx", "csv"):
        hintmix.predict(make_prompt(), "in.jsonl", make_uppercase_model(), out=f"out.{extension}")
    assert json.loads(Path("out.jsonl").read_text())["n"] is None
    assert parquet.read_table("out.parquet")["cut"].to_pylist() == ["\\ud83d\x01"]


def test_predict_resumes_without_repeating_requests(monkeypatch):
    monkeypatch.setattr(file_prediction, "CHUNK_ROW_COUNT", 10)
    text, requested_inputs = "text\n" + "".join(f"w{n}\n" for n in range(35)), []

    def respond(prompt):
        if len(requested_inputs) == 24 and not Path("stopped").exists():
            Path("stopped").touch()
            raise KeyboardInterrupt
        requested_inputs.append(get_last_input(prompt))
        return f" {requested_inputs[-1]}!"

    Path("out.csv").write_text("an earlier result")
    with pytest.raises(KeyboardInterrupt):
        run_predict("in.csv", text, model=make_fake_model(respond))
    assert Path("out.csv").read_text() == "an earlier result"
    model = make_fake_model(respond)
    rows = run_predict("in.csv", text, model=model)
    assert [row[1] for row in rows[1:]] == [f"w{n}!" for n in range(35)]
    assert (len(requested_inputs), model.engine.calls) == (35, [6, 5])


def test_predict_tokenizes_the_next_chunk_during_the_engine_call(monkeypatch):
    monkeypatch.setattr(file_prediction, "CHUNK_ROW_COUNT", 100)
    model, completed_counts = make_uppercase_model(), []
    encode_with_inputs = model.checkpoint.tokenizer.encode_with_inputs

    def record_encoding(*arguments):
        completed_counts.append(len(model.engine.requests))
        return encode_with_inputs(*arguments)

    model.checkpoint.tokenizer.encode_with_inputs = record_encoding
    rows = run_predict("in.csv", "text\n" + "".join(f"w{n}\n" for n in range(250)), model=model)
    assert [row[1] for row in rows[1:]] == [f"W{n}" for n in range(250)]
    assert model.engine.calls == [100, 100, 50]
    assert [count // 100 for count in completed_counts] == [0, 0, 1]


def test_predict_ignores_unfinished_work_of_other_prompt_or_model():
    def interrupt_on_b(prompt):
        if get_last_input(prompt) == "b":
            raise KeyboardInterrupt
        return " stale"

    with pytest.raises(KeyboardInterrupt):
        run_predict("in.csv", "text\na\nb\n", model=make_fake_model(interrupt_on_b))
    rows = run_predict(
        "in.csv", "text\na\nb\n", prompt=make_prompt(experts=[{"instruction": "New."}])
    )
    assert [row[1] for row in rows[1:]] == ["A", "B"]

    with pytest.raises(KeyboardInterrupt):
        run_predict(
            "in.csv", "text\na\nb\n", model=make_fake_model(interrupt_on_b, thinking_tokens=9)
        )
    assert [row[1] for row in run_predict("in.csv", "text\na\nb\n")[1:]] == ["A", "B"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n1,2\n", {}, "Pass --input with one of: 'a', 'b'"),
        ("id,text\n1,a\n2,b,c\n", {}, "Row 3 has more values"),
        ("id,body,type\n1,a,bug\n2,b,question\n", {}, "one of: 'id', 'body', 'type'"),
        pytest.param("text\n" + "a" * 40_000, {"out": "o.xlsx"}, "too long", id="long cell"),
        ("text\na\n", {"out": "in.csv"}, "other than"),
        ("text\na\n", {"out": "out.doc"}, "must end in one of"),
        ("a,b\n1,2\n", {"input": ["a", "b"]}, "takes 1 input"),
    ],
)
def test_predict_rejects_invalid_input_before_engine_starts(text, options, message):
    model = make_uppercase_model()
    with pytest.raises(UsageError, match=message):
        run_predict("in.csv", text, model=model, **options)
    assert not model.engine.start_count
    assert Path("in.csv").read_text() == text


def test_untrusted_prompt_cannot_select_local_model_or_import_metric():
    Path("in.csv").write_text("text\na\n")
    Path("sentinel_metric.py").write_text("raise SystemExit('ran')")
    Path("directory").mkdir()
    for name in ("preset.toml", "directory", "../directory"):
        with pytest.raises(UsageError, match="Name a model with --model"):
            hintmix.predict(make_prompt(model=name), "in.csv")
    assert (
        run_predict("in.csv", "text\na\n", prompt=make_prompt(metric="sentinel_metric:run"))[1][1]
        == "A"
    )


def test_predict_command_defaults_to_model_in_prompt(cli, small_model):
    options = "--test", 4, "--framing", "completion"
    cli("optimize", "starter/conversions", "--model", small_model, "--method", "few-shot", *options)
    Path("new.tsv").write_text("id\tinput\n1\tto sit\n")
    result = cli("predict", "runs/starter-conversions/prompt.json", "new.tsv")
    [row] = csv.DictReader(io.StringIO(result.stdout), delimiter="\t")
    assert (result.exit_code, row["id"], row["prediction_note"]) == (0, "1", "")
    assert row["prediction"]
