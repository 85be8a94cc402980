"""The private interfaces of each library are used only in the modules that isolate them."""

import re
from pathlib import Path

import pytest

import hintmix

PACKAGE_DIRECTORY = Path(hintmix.__file__).parent
CPU_KERNELS = "engines/transformers/cpu_kernels"


@pytest.mark.parametrize(
    ("pattern", "expected_paths"),
    [
        (
            r"\btorch\.ops\b|\b(torch|transformers)(\.\w+)*\._[A-Za-z]|\b_attn_implementation",
            {"engines/torch_internals.py"},
        ),
        (r"\b(from|import) vllm\.|\.engine_core\b|\.vllm_config\b", {"engines/vllm/internals.py"}),
        (
            r"\b(from|import) (llvmlite|numba\.)",
            {f"{CPU_KERNELS}/jit.py", f"{CPU_KERNELS}/simd.py"},
        ),
    ],
    ids=["torch", "vllm", "numba"],
)
def test_private_interfaces_appear_only_in_expected_modules(pattern, expected_paths):
    matching_paths = {
        path.relative_to(PACKAGE_DIRECTORY).as_posix()
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if re.search(pattern, path.read_text("utf-8"))
    }
    assert matching_paths == expected_paths
