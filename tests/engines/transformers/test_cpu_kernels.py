"""The CPU kernels against torch, in float64."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hintmix.engines.transformers.cpu_kernels import ops

parametrize_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


def assert_close(actual, expected):
    tolerance = 2**-8 if actual.dtype == torch.bfloat16 else 1e-5
    torch.testing.assert_close(actual.double(), expected, rtol=tolerance, atol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "group_size", "head_dim"),
    [(torch.float32, 2, 64), (torch.bfloat16, 3, 64), (torch.bfloat16, 7, 96)],
)
@settings(max_examples=25)
@given(st.lists(st.integers(1, 70), min_size=1, max_size=5), st.sampled_from([0.1, 3.0]))
def test_compute_attention_reads_only_slots_in_kv_ranges(
    dtype, group_size, head_dim, lengths, scale
):
    torch.manual_seed(sum(lengths))
    slot_table = np.random.default_rng(0).permutation(400)[: sum(lengths)]
    ends = np.cumsum(lengths)
    kv_ranges = np.stack([ends - lengths, ends - (np.array(lengths) // 3), ends], axis=1)
    keys, values = torch.full((2, 2, 400, head_dim), torch.nan, dtype=dtype)
    key, value = torch.randn(len(slot_table), 4, head_dim).to(dtype).split(2, dim=1)
    ops.store_kv_cache(key, slot_table, keys)
    ops.store_kv_cache(value, slot_table, values)
    query = torch.randn(head_dim, 2 * group_size, len(lengths)).to(dtype).permute(2, 1, 0)

    actual = ops.compute_attention(query, keys, values, slot_table, kv_ranges, scale)
    for token, (start, end, _) in enumerate(kv_ranges):
        grouped_query = query[token].double().reshape(2, group_size, head_dim)
        weights = (scale * grouped_query @ key[start:end].double().permute(1, 2, 0)).softmax(-1)
        expected = weights @ value[start:end].double().transpose(0, 1)
        assert_close(actual[token], expected.flatten(0, 1))


@parametrize_dtype
def test_compute_attention_propagates_nan_in_key(dtype):
    keys, values = torch.ones((2, 1, 40, 64), dtype=dtype)
    keys[0, 21, 3] = torch.nan
    group_size = 3 if dtype == torch.bfloat16 else 2  # Reuses the kernels of the test above.
    query = torch.ones((1, group_size, 64), dtype=dtype)
    output = ops.compute_attention(query, keys, values, np.arange(40), np.array([[0, 40, 40]]), 1.0)
    assert output.isnan().all()


@parametrize_dtype
def test_apply_rms_norm_matches_float64_on_strided_heads(dtype):
    torch.manual_seed(0)
    heads, weight = torch.randn(5, 7, 128).to(dtype)[:, 1:4], torch.randn(128).to(dtype)
    expected = torch.nn.functional.rms_norm(heads.double(), (128,), weight.double(), 0.5)
    assert_close(ops.apply_rms_norm(heads, weight, 0.5), expected)


@parametrize_dtype
def test_apply_rotary_embedding_matches_float64_and_preserves_other_heads(dtype):
    torch.manual_seed(0)
    all_heads = torch.randn(5, 7, 128).to(dtype)
    heads, other_heads = all_heads[:, 1:4], all_heads[:, 4:].clone()
    angles = torch.randn(5, 1, 64).repeat(1, 1, 2)
    cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
    low, high = heads.double().chunk(2, dim=-1)
    expected = heads.double() * cos + torch.cat([-high, low], -1) * sin
    assert_close(ops.apply_rotary_embedding(heads, cos, sin), expected)
    assert torch.equal(all_heads[:, 4:], other_heads)


def test_supports_tensors_rejects_unsupported_width_dtype_or_device():
    rows = torch.ones(1, 1, 96)
    assert ops.supports_tensors(rows, rows)
    assert not ops.supports_tensors(rows, part_count=2)
    for other in (rows.bfloat16(), rows[..., :64], rows.to("meta")):
        assert not ops.supports_tensors(rows, other)
    assert not ops.supports_tensors(rows.half())


def test_match_torch_thread_count_limits_numba_to_omp_num_threads():
    code = (
        "import numba, torch; from hintmix.engines.transformers.cpu_kernels import ops;"
        "ops.match_torch_thread_count(); print(numba.get_num_threads(), torch.get_num_threads())"
    )
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"1 1\n"
