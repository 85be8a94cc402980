"""Attention over the slot cache, behind one interface: Triton, Numba, or torch's own."""
