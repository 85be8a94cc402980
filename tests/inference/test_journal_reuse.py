"""Which reruns are served from the journal."""

import pytest

import hintmix
from helpers.checkpoints import CHAT_TEMPLATE, save_checkpoint
from helpers.fakes import get_last_input, make_fake_model, make_word_task
from hintmix.embeddings import kmeans
from hintmix.engines.transformers.engine import TransformersEngine


@pytest.mark.parametrize("change", ["nothing", "weights", "dtype", "template", "engine"])
def test_journal_misses_when_model_fingerprint_changes(
    change, server, words_file, tmp_path, monkeypatch
):
    served_requests, generate = [], TransformersEngine.generate

    def record_and_generate(engine, requests):
        served_requests.extend(requests)
        return generate(engine, requests)

    monkeypatch.setattr(TransformersEngine, "generate", record_and_generate)
    options = {"methods": "zero-shot", "framing": "completion", "max_tokens": 2, "dtype": "float32"}
    directory = save_checkpoint(tmp_path / "model")
    hintmix.run(words_file, models=directory, out="out", **options)
    assert len(served_requests) == 10

    template = f"{CHAT_TEMPLATE} " if change == "template" else CHAT_TEMPLATE
    save_checkpoint(directory, seed=1 if change == "weights" else 0, template=template)
    if change == "dtype":
        options["dtype"] = "bfloat16"
    if change == "engine":
        options |= {"engine": "server", "dtype": "auto", "settings": server.settings}
    # A different metric gives a different cell ID, so only the journal can prevent new requests.
    assert hintmix.run(words_file, models=directory, out="out", metric="f1", **options).done
    assert len(served_requests) + len(server.bodies) == (10 if change == "nothing" else 20)


def test_clustering_is_read_from_journal_on_rerun(tmp_path, mock_encoder, monkeypatch):
    mock_encoder(lambda text: [float(text[4:])])
    model = make_fake_model(lambda prompt: f" {get_last_input(prompt)}x")
    first = hintmix.optimize(make_word_task(), model, "mop", out=tmp_path, framing="chat")
    (tmp_path / first.summary.folder / "result.json").unlink()
    monkeypatch.delattr(kmeans, "run_kmeans")
    model.engine.calls.clear()
    second = hintmix.optimize(make_word_task(), model, "mop", out=tmp_path, framing="chat")
    assert (second.prompt, second.rows, model.engine.calls) == (first.prompt, first.rows, [])
