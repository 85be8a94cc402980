"""Tests of label conflict detection."""


def test_load_task_keeps_and_logs_duplicate_inputs_with_conflicting_answers(
    write_file, load_pairs, caplog
):
    path = write_file("a.csv", "input,output\nsame,a\nother,b\nSame ,b\nother,B.\n")
    assert len(load_pairs(path)) == 4
    assert "1 duplicate inputs have conflicting answers" in caplog.text
    assert "rows 2, 4 ('same')" in caplog.text
