"""Tests of reading in-memory tables."""

import datasets

from hintmix import load_task


def test_read_object_accepts_dataframe_dataset_and_records(
    sample_dataframe, sample_pairs, load_pairs
):
    dataset = datasets.Dataset.from_pandas(sample_dataframe)
    for source in (sample_dataframe, dataset, sample_dataframe.to_dict("records")):
        assert load_pairs(source) == sample_pairs


def test_read_object_decodes_class_labels_and_holds_out_first_labeled_split():
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["bad", "good"])
    )
    labels_by_split = {"train": [0, 1], "validation": [1, 0], "test": [-1, -1]}
    splits = {
        name: datasets.Dataset.from_dict({"text": [name, "x"], "label": labels}, features)
        for name, labels in labels_by_split.items()
    }
    task = load_task(datasets.DatasetDict(splits))
    assert [row.answers[0] for row in task.rows] == ["bad", "good"]
    assert (task.test_rows[0].input, task.test_rows[0].answers) == ("validation", ("good",))
