"""The `transformers` engine against transformers' `generate`, in float32."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, Gemma3Config

from helpers.backends import BACKENDS, WIDE_HEADS, ModelPair, make_branching_prompts, make_requests
from helpers.checkpoints import EOS_TOKEN_ID, VOCAB_SIZE, make_tiny_config, save_checkpoint
from hintmix import UsageError, load_model, load_task
from hintmix.core.prompt import FRAMINGS, PromptTemplate, make_demos
from hintmix.core.rendering import render_prompt
from hintmix.engines.transformers.modeling import FusedLlamaModel
from hintmix.errors import EngineError
from hintmix.models.checkpoint import read_checkpoint
from hintmix.models.presets import ModelPreset

MOE_CONFIG = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
WINDOW_CONFIG = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
GRANITE_CONFIG = {
    "attention_multiplier": 0.1,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.4,
    "logits_scaling": 8.0,
}
GEMMA_4_CONFIG = {
    "sliding_window": 16,
    "global_head_dim": 128,
    "vocab_size_per_layer_input": VOCAB_SIZE,
    "hidden_size_per_layer_input": 8,
    "num_hidden_layers": 4,
    "layer_types": WINDOW_CONFIG["layer_types"] * 2,
    "num_kv_shared_layers": 2,
}
LONGROPE_CONFIG = {
    "rope_type": "longrope",
    "short_factor": [1.0] * 6,
    "long_factor": [4.0] * 6,
    "original_max_position_embeddings": 32,
}
FUSED_ARCHITECTURES = [
    ("llama", {}),
    ("llama", {"attention_bias": True, "mlp_bias": True}),
    ("llama", {"num_key_value_heads": 4}),
    ("qwen2", {}),
    ("qwen3", {}),
    ("mistral", {"sliding_window": None}),
    ("mistral", {"sliding_window": 16}),
    ("ministral", WINDOW_CONFIG),
    ("smollm3", {"no_rope_layers": [1, 0]}),
    ("granite", GRANITE_CONFIG),
]
OTHER_ARCHITECTURES = [
    ("qwen3_moe", MOE_CONFIG),
    ("gemma", {}),
    ("gemma2", WINDOW_CONFIG | {"attn_logit_softcapping": 1.0}),
    ("gemma3_text", WINDOW_CONFIG),
    ("gemma4_text", GEMMA_4_CONFIG),
    ("phi3", {}),
    ("olmo2", {}),
    ("olmo3", WINDOW_CONFIG),
    ("gpt2", {}),
]


@pytest.mark.parametrize(("family", "overrides"), FUSED_ARCHITECTURES + OTHER_ARCHITECTURES)
@pytest.mark.parametrize("backend", BACKENDS)
def test_generate_matches_transformers_with_shared_prefixes(tmp_path, backend, family, overrides):
    sizes = {} if backend == "torch" else WIDE_HEADS
    pair = ModelPair(save_checkpoint(tmp_path, family, **sizes | overrides), backend)
    assert pair.model.load().backend_name == backend
    is_fused = isinstance(pair.runner.model, FusedLlamaModel)
    assert is_fused == ((family, overrides) in FUSED_ARCHITECTURES)
    # The interpreter takes about 20 ms for each token.
    prompts = make_branching_prompts(30)[::3] if backend == "triton" else make_branching_prompts()
    pair.assert_same_tokens(make_requests(prompts, 4))
    # A wrong scale on the logits would not change the greedy tokens.
    [request] = make_requests(prompts[:1], 1, logprob_token_ids=(5, 70))
    [(_, completion)] = pair.model.load().generate([request])
    expected = pair.reference(torch.tensor(prompts[:1])).logits[0, -1].log_softmax(-1)[[5, 70]]
    assert completion.logprobs == pytest.approx(expected.tolist(), abs=2e-3)


def test_generate_shares_prefixes_in_a_multimodal_checkpoint(tmp_path):
    save_checkpoint(tmp_path, "gemma3_text", weights=False)
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = Gemma3Config(
        text_config=make_tiny_config("gemma3_text", **WINDOW_CONFIG).to_dict(),
        vision_config=vision | {"num_hidden_layers": 1},
        image_token_index=VOCAB_SIZE - 1,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    pair = ModelPair(tmp_path)
    assert pair.model.load().backend_name == "torch"
    pair.assert_same_tokens(make_requests(make_branching_prompts(), 4))


@pytest.mark.parametrize(
    ("family", "overrides", "feature"),
    [
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "hybrid"),
        (
            "phi3",
            {"rope_parameters": LONGROPE_CONFIG, "original_max_position_embeddings": 32},
            "length",
        ),
        ("bloom", {}, "custom attention"),
        ("llama", {"sliding_window": 16}, "sliding window"),
    ],
)
def test_load_falls_back_to_generate_and_warns(tmp_path, caplog, family, overrides, feature):
    pair = ModelPair(save_checkpoint(tmp_path, family, **overrides))
    assert feature in caplog.text
    assert pair.model.load().backend_name == "generate"
    pair.assert_same_tokens(make_requests(make_branching_prompts(), 6))


@pytest.mark.parametrize(
    ("family", "backend"),
    [
        ("llama", "auto"),
        ("bloom", "auto"),
        pytest.param("llama", "triton", marks=BACKENDS[2].marks),
    ],
)
def test_generate_halves_the_batch_when_memory_runs_out(tmp_path, family, backend):
    pair = ModelPair(
        save_checkpoint(tmp_path, family), backend, **{"transformers.batch_tokens": 256}
    )
    runner, requests = pair.runner, make_requests(make_branching_prompts(30), 3)
    generate, max_batch_tokens = runner.generate, 128

    def generate_within_memory(requests):
        for count, result in enumerate(generate(requests)):
            if count == 2 and runner.max_batch_tokens > max_batch_tokens:
                torch.empty(1 << 50, dtype=torch.int8, device=pair.model.load().device)
            yield result

    runner.generate = generate_within_memory
    pair.assert_same_tokens(requests)
    assert runner.max_batch_tokens == 128
    max_batch_tokens = 0
    with pytest.raises(EngineError, match="not enough memory"):
        pair.assert_same_tokens(requests)
    assert runner.max_batch_tokens == 128


def test_read_checkpoint_uses_top_level_dtype_when_text_config_has_none(tmp_path):
    save_checkpoint(tmp_path, weights=False)
    config = {"model_type": "gemma3", "dtype": "bfloat16", "text_config": {}, "vision_config": {}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    checkpoint = read_checkpoint(ModelPreset(id=str(tmp_path)), require_weights=False)
    assert checkpoint.config.dtype == torch.bfloat16


def test_generate_matches_transformers_on_a_real_model(small_model):
    pair = ModelPair(small_model)
    task = load_task("starter/conversions")
    rendered_prompts = [
        render_prompt(
            framing, PromptTemplate(), task.instruction, row.input, make_demos(task.rows[:4])
        )
        for framing in FRAMINGS
        for row in task.rows[10:13]
    ]
    assert pair.model.load().backend_name == "cpu"
    prompts = [
        token_ids.tolist() for token_ids in pair.model.checkpoint.tokenizer.encode(rendered_prompts)
    ]
    pair.assert_same_tokens(make_requests(prompts, 10))


def test_generate_removes_stop_string_at_any_offset_in_a_token(small_model):
    with load_model(small_model, "transformers") as model:
        [full_output] = model.generate(["1, 2, 3, 4,"], max_tokens=12)
        assert full_output.startswith(" 5, 6, 7")
        assert model.generate(["1, 2, 3, 4,"], 12, stop=["7", "6, "]) == [" 5, "]
        assert model.generate(["The capital of France is"], 8, stop="ris") == [" Pa"]


def test_generate_ignores_sampling_defaults_of_checkpoint(tmp_path):
    outputs = []
    for family in ("llama", "bloom"):
        directory = save_checkpoint(tmp_path / family, family)
        for sampling_fields in (
            "",
            ', "repetition_penalty": 9.0, "do_sample": true, "temperature": 2.0',
        ):
            (directory / "generation_config.json").write_text(
                f'{{"eos_token_id": {EOS_TOKEN_ID}{sampling_fields}}}'
            )
            outputs.append(load_model(directory).generate(["abcabc"], 40))
    assert outputs[0] == outputs[1]
    assert outputs[2] == outputs[3]


def test_generate_matches_transformers_with_packed_bfloat16_weights(small_model):
    model = load_model(small_model, "transformers", "bfloat16")
    reference = AutoModelForCausalLM.from_pretrained(model.checkpoint.directory, dtype="bfloat16")
    tokenizer = AutoTokenizer.from_pretrained(model.checkpoint.directory)
    text = "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday, " * 32 + "Monday,"
    token_ids = reference.generate(
        **tokenizer(text, return_tensors="pt"), max_new_tokens=4, do_sample=False
    )
    outputs = model.generate([text, text + " Tuesday,", "Monday, Tuesday,"], 4)
    assert text + outputs[0] == tokenizer.decode(token_ids[0])
    assert outputs[1:] == [" Wednesday, Thursday,"] * 2


def test_engine_raises_when_weights_are_nan_or_missing(tmp_path):
    weights_path = save_checkpoint(tmp_path) / "model.safetensors"
    weights = load_file(weights_path)
    save_file(weights | {"lm_head.weight": weights["lm_head.weight"] * torch.nan}, tmp_path / "nan")
    del weights["lm_head.weight"]
    save_file(weights, tmp_path / "partial")
    (tmp_path / "nan").replace(weights_path)
    with pytest.raises(EngineError, match="not finite"):
        load_model(tmp_path).generate(["a"])
    (tmp_path / "partial").replace(weights_path)
    with pytest.raises(UsageError, match=r"lacks 1 weights: lm_head\.weight"):
        load_model(tmp_path)
