"""Untrusted models execute no code without consent, and secrets never reach a file or a log."""

import json
import os
from pathlib import Path

import pytest
import torch
from transformers import BertConfig, BertModel, BertTokenizer

import hintmix
from helpers.checkpoints import save_checkpoint, update_config
from helpers.servers import run_http_server
from hintmix import UsageError
from hintmix.models import hub


def test_load_model_requires_trust_remote_code_for_custom_code(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    directory = save_checkpoint(tmp_path / "model")
    (directory / "custom.py").write_text(
        "import os\nfrom transformers import LlamaConfig, LlamaForCausalLM\n"
        "os.makedirs('ran', 511, True)\n"
        "class Config(LlamaConfig): model_type = 'custom'\n"
        "class Model(LlamaForCausalLM): config_class = Config\n"
    )
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    update_config(directory, model_type="custom", auto_map=auto_map)
    with pytest.raises(UsageError, match="trust_remote_code=true"):
        hintmix.load_model(directory)
    assert not Path("ran").exists()
    model = hintmix.load_model(directory, settings={"model.trust_remote_code": True})
    assert len(model.generate(["a"], 2)) == 1
    assert Path("ran").exists()


def test_load_model_ignores_hub_kernel_in_config(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    expected = hintmix.load_model(directory := save_checkpoint(tmp_path)).generate(["a"], 4)
    update_config(directory, attn_implementation="nobody/nothing")
    assert hintmix.load_model(directory).generate(["a"], 4) == expected


class UnpickleSentinel:
    """Creates the directory `ran` when it is unpickled."""

    def __reduce__(self):
        return os.makedirs, ("ran", 0o777, True)


@pytest.mark.parametrize("code_source", ["none", "module", "pickle"])
def test_encoder_named_in_prompt_executes_no_code(tmp_path, code_source):
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model, directory = (
        BertModel(BertConfig(vocab_size=6, hidden_size=8, **sizes)),
        tmp_path / code_source,
    )
    model.save_pretrained(directory)
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a"]
    BertTokenizer(vocab={word: n for n, word in enumerate(vocabulary)}).save_pretrained(directory)
    (directory / "pool").mkdir()
    (directory / "pool" / "config.json").write_text('{"word_embedding_dimension": 8}')
    (directory / "custom.py").write_text("import os\nos.mkdir('ran')")
    module_types = {"": "sentence_transformers.models.Transformer"}
    module_types["pool"] = (
        "custom.Pooling" if code_source == "module" else "sentence_transformers.models.Pooling"
    )
    modules = [
        {"name": f"m{path}", "path": path, "type": module_type}
        for path, module_type in module_types.items()
    ]
    (directory / "modules.json").write_text(json.dumps(modules))
    if code_source == "pickle":
        (directory / "model.safetensors").unlink()
        torch.save({**model.state_dict(), "x": UnpickleSentinel()}, directory / "pytorch_model.bin")
        (directory / "sentence_bert_config.json").write_text(
            '{"model_args": {"weights_only": false}}'
        )
        update_config(directory, dtype=None)
    prompt = {"version": 2, "experts": [{}], "framing": "turns", "metric": "exact"}
    prompt |= {"router": {"kind": "centres", "encoder": str(directory), "centres": [[0] * 8]}}
    Path("prompt.json").write_text(json.dumps(prompt | {"decoding": {"max_tokens": 4}}))
    if code_source == "none":
        assert hintmix.load_prompt("prompt.json").messages("a")[0]["content"] == "a"
    else:
        with pytest.raises(UsageError, match="encoder"):
            hintmix.load_prompt("prompt.json").messages("a")
    assert not Path("ran").exists()


def test_api_keys_are_not_written_to_files_or_logs(
    cli, server, words_file, monkeypatch, caplog, no_slurm
):
    for name in ("HINTMIX_API_KEY", "HF_TOKEN"):
        monkeypatch.setenv(name, "s3cret")
    arguments = [words_file, *server.arguments, "--out", "out"]
    results = [
        cli("run", *arguments, "--method", "few-shot"),
        cli("submit", *arguments, "--method", "ape", "--dry-run"),
    ]
    for status in (200, 401):
        server.respond = lambda _, status=status: (status, {"error": "s3cret is wrong"})
        results.append(cli("run", *arguments, "--method", "zero-shot"))
    results.append(cli("submit", *arguments, "--dry-run", "--set", "vllm.hf_token=s3cret"))
    assert [result.exit_code for result in results] == [0, 0, 1, 1, 2]
    file_contents = [path.read_text() for path in Path("out").rglob("*") if path.is_file()]
    assert "s3cret" not in repr([results, file_contents, caplog.text])


def test_download_error_omits_mirror_password(monkeypatch):
    with run_http_server(lambda *_: (404, {})) as url:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", url.replace("//", "//me:s3cret@"))
        with pytest.raises(UsageError, match="cannot be downloaded") as error:
            hub.resolve_model_directory("nobody/nothing")
    assert "s3cret" not in str(error.value)
