from importlib.util import find_spec

import pytest

from helpers.backends import HAS_GPU


@pytest.fixture(autouse=True)
def limit_interpreter_splits(monkeypatch):
    """Triton's interpreter spends milliseconds even on a program that exits at once."""
    if find_spec("triton") and not HAS_GPU:
        from hintmix.engines.transformers.triton_kernels import attention

        monkeypatch.setattr(attention, "_MAX_SPLIT_COUNT", 3)
