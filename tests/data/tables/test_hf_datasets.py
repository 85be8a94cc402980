"""Tests of opening Hugging Face datasets."""

import datasets


def test_open_dataset_reads_saved_directory(tmp_path, sample_dataframe, sample_pairs, load_pairs):
    datasets.Dataset.from_pandas(sample_dataframe).save_to_disk(str(tmp_path / "saved"))
    assert load_pairs(tmp_path / "saved") == sample_pairs


def test_open_dataset_loads_hub_dataset_once_and_then_reads_cache(
    monkeypatch, sample_dataframe, sample_pairs, load_pairs
):
    calls = []

    def fake_load_dataset(*arguments):
        calls.append(arguments)
        return datasets.DatasetDict(train=datasets.Dataset.from_pandas(sample_dataframe))

    monkeypatch.setattr(datasets, "load_dataset", fake_load_dataset)
    assert load_pairs("hf:owner/name:small") == load_pairs("hf:owner/name:small") == sample_pairs
    assert calls == [("owner/name", "small")]
