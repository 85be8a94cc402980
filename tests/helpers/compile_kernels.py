"""Compiles every Triton kernel for a GPU that need not be present, and prints a summary of each.

    python -m helpers.compile_kernels 80 90

It runs as a script because Triton chooses between its interpreter and its compiler on import.
"""

import json
import sys
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from hintmix.engines.transformers.attention.base import LayerSpec, RotaryVariant
from hintmix.engines.transformers.attention.selection import _run_check_pass
from hintmix.engines.transformers.attention.triton import TritonBackend

CPU = torch.device("cpu")
POINTER_TYPES = {
    torch.bfloat16: "*bf16",
    torch.float16: "*fp16",
    torch.float32: "*fp32",
    torch.int32: "*i32",
}


def record_launches():
    """Return the kernels and arguments that the backend launches for Llama 3 and for Gemma 2."""
    launches = []

    def record(kernel, *arguments, grid, warmup, **keywords):
        launches.append((kernel, dict(zip(kernel.arg_names, arguments, strict=False)) | keywords))

    with patch.object(triton.JITFunction, "run", record):
        llama = TritonBackend([LayerSpec(32, 8, 128, 128, 0.1, 0, 0.0, torch.bfloat16, CPU)])
        for has_rope in (False, True):
            _run_check_pass(llama, RotaryVariant(has_rope, has_head_norm=not has_rope))
        for dtype in (torch.float16, torch.float32):
            gemma = TritonBackend([LayerSpec(16, 8, 256, 256, 0.1, 4096, 50.0, dtype, CPU)])
            _run_check_pass(gemma, variant=None)
    return launches


def compile_launch(kernel, arguments, capability):
    signature, constants, attributes = {}, {}, {}
    for parameter in kernel.params:
        name, value = parameter.name, arguments[parameter.name]
        if parameter.is_constexpr or value is None:
            signature[name], constants[name] = "constexpr", value
        elif isinstance(value, float):
            signature[name] = "fp32"
        else:
            is_pointer = isinstance(value, torch.Tensor)
            signature[name] = POINTER_TYPES[value.dtype] if is_pointer else "i32"
            if not parameter.do_not_specialize and (is_pointer or value % 16 == 0):
                attributes[(parameter.num,)] = [["tt.divisibility", 16]]
    options = {name: value for name, value in arguments.items() if name not in signature}
    source = ASTSource(kernel, signature, constants, attributes)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)


if __name__ == "__main__":
    for capability in map(int, sys.argv[1:]):
        for kernel, arguments in record_launches():
            compiled = compile_launch(kernel, arguments, capability)
            summary = {
                "capability": capability,
                "name": compiled.name,
                "cubin_bytes": len(compiled.asm["cubin"]),
                "shared_bytes": compiled.metadata.shared,
                "has_wgmma": "wgmma" in compiled.asm["ptx"],
            }
            print(json.dumps(summary), flush=True)
