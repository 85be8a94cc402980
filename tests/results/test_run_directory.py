"""How a run directory records failed cells."""

import hintmix


def test_metric_error_fails_cell_instead_of_scoring_zero(cli, server, words_file, tmp_path):
    (tmp_path / "other.csv").write_text(words_file.read_text().replace("word", "item"))
    (tmp_path / "partial_metric.py").write_text(
        "def metric(out, answers): return 1 / ('item' in answers[0])"
    )
    arguments = ["--method", "few-shot", "--metric", "partial_metric:metric", "--out", "out"]
    assert cli("run", words_file, "other.csv", *server.arguments, *arguments).exit_code == 1
    report = hintmix.report("out")
    assert [(cell.task, cell.score) for _, cell in report.done] == [("other.csv", 100)]
    assert [cause.split(":")[0] for _, cause in report.failed] == ["ZeroDivisionError"]
