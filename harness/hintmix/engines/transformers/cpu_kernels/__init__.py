"""CPU kernels compiled by Numba. torch has no attention operator for non-contiguous KV slots."""
