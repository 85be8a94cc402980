"""Every attention backend against a float64 reference."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.backends import BACKENDS, HAS_GPU, NEEDS_GPU, TRITON_DEVICE, TRITON_MARKS
from hintmix import UsageError
from hintmix.engines.transformers.attention import sdpa, selection
from hintmix.engines.transformers.attention.base import BatchLayout, LayerSpec, RotaryInputs
from hintmix.engines.transformers.attention.cpu import CpuBackend
from hintmix.engines.transformers.attention.selection import select_backend

MAX_ERRORS = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.5e-2}
# Triton's interpreter has no bfloat16 arithmetic.
HALF_DTYPES = {"torch": torch.float16, "cpu": torch.bfloat16}
HALF_DTYPES["triton"] = torch.bfloat16 if HAS_GPU else torch.float16


def make_backend(name, **fields):
    device = torch.device(TRITON_DEVICE if name == "triton" else "cpu")
    layer = LayerSpec(**{"scale": 0.2, "window": 0, "softcap": 0.0, "device": device} | fields)
    if name == "triton":
        from hintmix.engines.transformers.attention.triton import TritonBackend

        return TritonBackend([layer])
    return {"torch": sdpa.TorchBackend, "cpu": CpuBackend}[name]([layer])


@st.composite
def prefix_trees(draw):
    """Sequences as (shared length, first computed position, length), in depth-first order."""
    sequences, previous_length = [], 0
    for _ in range(draw(st.integers(1, 40 if HAS_GPU else 8))):
        shared = draw(st.just(previous_length) | st.integers(0, previous_length))
        length = shared + draw(st.sampled_from([1, 2, 7, 40, 330]))
        first = max(shared, length - draw(st.sampled_from([1, 1, 3, 40])))
        sequences.append((shared, first, previous_length := length))
    return sequences


def build_layout(sequences, rng):
    """Scatter the sequences over the slots from 1 on, and over the rows of the table."""
    slot_count = sum(length - shared for shared, _, length in sequences)
    free_slots, rows = iter(1 + rng.permutation(slot_count)), rng.permutation(len(sequences))
    width = max(length for *_, length in sequences) + 1
    table, tokens = np.zeros((len(rows), width), dtype=np.int32), []
    for index, (shared, first, length) in enumerate(sequences):
        slots = table[rows[index]]
        slots[:shared] = table[rows[index - 1], :shared]
        slots[shared:length] = [next(free_slots) for _ in range(shared, length)]
        for position in range(first, length):
            shared_length = shared if position == first else position
            tokens.append((position, slots[position], rows[index] * width, shared_length))
    fields = np.array(tokens, dtype=np.int32).T.copy()
    return BatchLayout(*fields, table, rows, width), slot_count + 1


def compute_reference(layer, layout, query, keys, values):
    outputs, group_size = [], layer.head_count // layer.kv_head_count
    for token, (position, offset) in enumerate(
        zip(layout.positions, layout.table_offsets, strict=True)
    ):
        slots = layout.slot_table.ravel()[offset : offset + position + 1][-layer.window :].tolist()
        grouped = query[token].unflatten(0, (-1, group_size))
        scores = layer.scale * grouped @ keys[:, slots].mT
        if layer.softcap:
            scores = layer.softcap * torch.tanh(scores / layer.softcap)
        outputs.append((scores.softmax(-1) @ values[:, slots]).flatten(0, 1))
    return torch.stack(outputs)


def assert_rows_close(actual, expected):
    errors = (actual.cpu().double() - expected).flatten(1).norm(dim=1)
    assert (errors / expected.flatten(1).norm(dim=1)).max() < MAX_ERRORS[actual.dtype]


def check_attention(backend, sequences):
    [layer] = backend.layers
    layout, slot_count = build_layout(sequences, np.random.default_rng(0))
    torch.manual_seed(slot_count)
    query = torch.randn(layer.head_count, len(layout.slots), layer.head_dim).transpose(0, 1)
    keys = torch.randn(layer.kv_head_count, slot_count, layer.head_dim)
    values = torch.randn(layer.kv_head_count, slot_count, layer.value_dim)
    query, keys, values = (tensor.to(layer.device, layer.dtype) for tensor in (query, keys, values))
    backend.allocate_kv_cache(slot_count, len(query))
    for buffer, contents in zip(backend.kv_buffers[0], (keys, values), strict=True):
        buffer[:, :slot_count] = contents
        # No token may read slot 0, and the backend must write the slots of this pass itself.
        buffer[:, [0, *layout.slots.tolist()]] = torch.nan

    backend.prepare_metadata(layout)
    key, value = (tensor[:, layout.slots.tolist()].transpose(0, 1) for tensor in (keys, values))
    actual = backend.forward(0, query, key, value)
    float64_inputs = (tensor.cpu().double() for tensor in (query, keys, values))
    assert_rows_close(actual, compute_reference(layer, layout, *float64_inputs))
    assert torch.equal(backend.forward(0, query, key, value), actual)


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize(
    ("is_half", "kv_head_count", "group_size", "head_dim", "window", "softcap"),
    [
        (False, 2, 2, 64, 0, 0.0),
        (False, 2, 2, 64, 5, 2.0),
        (True, 2, 4, 128, 0, 0.0),
        (True, 1, 3, 64, 100, 0.0),
        (True, 1, 7, 96, 1, 0.0),
        (True, 2, 1, 256, 300, 30.0),
    ],
)
@settings(max_examples=10)
@given(prefix_trees())
def test_forward_matches_float64_on_any_prefix_tree(
    monkeypatch, name, is_half, kv_head_count, group_size, head_dim, window, softcap, sequences
):
    monkeypatch.setattr(sdpa, "_MAX_TILE_TOKENS", 24)
    backend = make_backend(
        name,
        head_count=kv_head_count * group_size,
        kv_head_count=kv_head_count,
        head_dim=head_dim,
        value_dim=head_dim,
        window=window,
        softcap=softcap,
        dtype=HALF_DTYPES[name] if is_half else torch.float32,
    )
    check_attention(backend, sequences)


@pytest.mark.parametrize("name", [BACKENDS[0], BACKENDS[2]])
@pytest.mark.parametrize(
    ("head_count", "head_dim", "value_dim"), [(2, 192, 128), (71, 12, 12), (8, 512, 512)]
)
def test_forward_matches_float64_for_unusual_heads(name, head_count, head_dim, value_dim):
    shape = {"head_count": head_count, "head_dim": head_dim, "value_dim": value_dim}
    backend = make_backend(name, kv_head_count=1, dtype=HALF_DTYPES[name], **shape)
    check_attention(backend, [(0, 295, 300), (290, 299, 300), (3, 3, 6)])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=NEEDS_GPU)])
@pytest.mark.parametrize("group_size", [1, 4])
@pytest.mark.parametrize("token_count", [33, 65])
def test_torch_backend_masks_a_last_block_of_one_token(device, group_size, token_count):
    shape = {"head_count": 2 * group_size, "kv_head_count": 2, "head_dim": 64, "value_dim": 64}
    backend = make_backend("torch", dtype=torch.float16, device=torch.device(device), **shape)
    check_attention(backend, [(0, 0, token_count)])


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize("has_rope", [False, True])
@pytest.mark.parametrize("has_norm", [False, True])
def test_forward_rotary_matches_float64(name, has_rope, has_norm):
    shape = {"head_count": 4, "kv_head_count": 2, "head_dim": 64, "value_dim": 64}
    backend = make_backend(name, dtype=torch.float32, **shape)
    layout, slot_count = build_layout([(0, 0, 9), (4, 4, 6)], np.random.default_rng(0))
    torch.manual_seed(0)
    qkv, weights, angles = torch.randn(11, 8, 64), torch.randn(2, 64), torch.randn(11, 32).tile(2)
    cos_sin = torch.stack([angles.cos(), angles.sin()])

    def transform(heads, weight):
        if has_norm:
            heads = torch.nn.functional.rms_norm(heads, (64,), weight.double(), 0.5)
        rotated = torch.cat([-heads[..., 32:], heads[..., :32]], -1)
        return heads * cos_sin[0, :, None] + rotated * cos_sin[1, :, None] if has_rope else heads

    query, key, value = qkv.double().split([4, 2, 2], dim=1)
    cache = torch.zeros(2, 2, slot_count, 64, dtype=torch.float64)
    cache[:, :, layout.slots] = torch.stack([transform(key, weights[1]), value]).transpose(1, 2)
    [layer] = backend.layers
    expected = compute_reference(layer, layout, transform(query, weights[0]), *cache)

    backend.allocate_kv_cache(slot_count, 11)
    backend.prepare_metadata(layout)
    rotary = RotaryInputs(
        cos_sin.to(layer.device) if has_rope else None,
        weights.to(layer.device) if has_norm else None,
        0.5,
    )
    assert_rows_close(backend.forward_rotary(0, qkv.to(layer.device), rotary), expected)


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize(("row_count", "width"), [(1, 64), (9, 576), (3, 5120)])
def test_norm_and_swiglu_match_float64(name, row_count, width):
    shape = {"head_count": 1, "kv_head_count": 1, "head_dim": 64, "value_dim": 64}
    backend = make_backend(name, dtype=HALF_DTYPES[name], **shape)
    torch.manual_seed(0)
    weight, *rows = torch.randn(1 + row_count, width).to(backend.devices[0], HALF_DTYPES[name])
    rows = torch.stack(rows)
    float64_rows, float64_weight = rows.cpu().double(), weight.cpu().double()
    normalized = torch.nn.functional.rms_norm(float64_rows, (width,), float64_weight, 0.5)
    assert_rows_close(backend.apply_rms_norm(rows, weight, 0.5), normalized)
    gate, up = float64_rows.chunk(2, dim=1)
    assert_rows_close(backend.apply_swiglu(rows), torch.nn.functional.silu(gate) * up)


def fail_to_compile(*_):
    raise RuntimeError("Failed to find C compiler.")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        pytest.param(fail_to_compile, "C compiler", marks=TRITON_MARKS),
        pytest.param(lambda query, *_: query.clone(), "relative error", marks=TRITON_MARKS),
        pytest.param(lambda query, *_: query * torch.nan, "relative error", marks=TRITON_MARKS),
    ],
)
def test_select_backend_falls_back_and_warns_when_triton_fails(monkeypatch, caplog, fault, cause):
    from hintmix.engines.transformers.triton_kernels import attention

    device = torch.device(TRITON_DEVICE)
    monkeypatch.setattr(selection, "_TRITON_DEVICE_TYPE", device.type)
    layers = [LayerSpec(2, 1, 32, 32, 0.2, 0, 0.0, torch.float16, device)]
    assert select_backend("auto", layers, set()).name == "triton"
    assert not caplog.text

    monkeypatch.setattr(attention, "compute_attention", fault)
    assert select_backend("auto", layers, set()).name == "torch"
    assert cause in caplog.text
    with pytest.raises(UsageError, match=f"attention_backend=triton .*{cause}"):
        select_backend("triton", layers, set())


def test_select_backend_uses_numba_only_for_supported_heads():
    layer = LayerSpec(2, 1, 64, 64, 0.2, 0, 0.0, torch.float32, torch.device("cpu"))
    assert select_backend("auto", [layer], set()).name == "cpu"
    for overrides in ({"head_dim": 12}, {"value_dim": 32}, {"dtype": torch.float16}):
        layers = [layer, layer._replace(**overrides)]
        assert select_backend("auto", layers, set()).name == "torch"
        with pytest.raises(UsageError, match="attention_backend=cpu"):
            select_backend("cpu", layers, set())
