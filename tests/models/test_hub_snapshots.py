"""Hashing and completing cached Hugging Face snapshots."""

from hintmix.models import hub


def test_hash_weights_depends_on_content_and_not_on_path(small_model, tmp_path):
    for file in hub.resolve_model_directory(small_model).iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    assert hub.hash_weights(tmp_path) == hub.hash_weights(hub.resolve_model_directory(small_model))
    with (tmp_path / "model.safetensors").open("r+b") as weights:
        weights.seek(100_000)
        weights.write(b"changed")
    assert hub.hash_weights(tmp_path) != hub.hash_weights(hub.resolve_model_directory(small_model))


def test_complete_snapshot_downloads_missing_files_once(tmp_path, monkeypatch):
    (directory := tmp_path / "hub" / "models--a--b" / "snapshots" / "abc").mkdir(parents=True)
    download_calls = []
    monkeypatch.setattr("huggingface_hub.HfApi.model_info", lambda *_, **__: None)
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda _, **kwargs: download_calls.append(kwargs)
    )
    monkeypatch.setattr("hintmix.utils.network._failure_times_by_host", {})
    for _ in range(2):
        hub.complete_snapshot("a/b", directory)
    [kwargs] = download_calls
    assert (kwargs["revision"], kwargs["cache_dir"]) == ("abc", tmp_path / "hub")
    assert "*.json" in kwargs["allow_patterns"]
