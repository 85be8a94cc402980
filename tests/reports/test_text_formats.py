"""Tests of escaping in CSV, Markdown and LaTeX output."""

import csv
import io


def test_text_formats_escape_special_characters_in_names(cli, run_methods):
    name = r"=cmd|<b>_a_*\input{x}%&"
    run_methods(["zero-shot", "few-shot"], model_name=name, task_names=[name, "plain"])
    records = list(csv.DictReader(io.StringIO(cli("report", "run", "--format", "csv").stdout)))
    assert [
        (record["task"], float(record["score"]), record["wrong"]) for record in records[:2]
    ] == [(f"'{name}", 20, "32"), (f"'{name}", 80, "8")]
    markdown = cli("report", "run", "--format", "markdown").stdout
    assert r"| =cmd\|\<b\>\_a\_\*\\input{x}%\& | exact | 40 | 20.0 | **80.0** |" in markdown
    latex = cli("report", "run", "--format", "latex").stdout
    assert (
        r"=cmd\textbar{}\textless{}b\textgreater{}\_a\_{*}\textbackslash{}input\{x\}\%\& & exact"
        in latex
    )
    assert r"\input" not in latex
