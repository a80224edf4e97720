#!/usr/bin/env python3
"""Checks GGUF in both directions against llama.cpp and its Python package, on a published Llama.

usage: check_llama_cpp.py PROGRAM MODEL
PROGRAM is the target gguf_copy, and MODEL a folder such as that of HuggingFaceTB/SmolLM2-135M-Instruct.
It needs gguf and NumPy, and llama-quantize and llama-bench on the PATH.
"""

import pathlib
import subprocess
import sys
import tempfile

import gguf
import numpy as np


def tensors(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def run(*command):
    subprocess.run(command, check=True, capture_output=True)


program, model = sys.argv[1:]
with tempfile.TemporaryDirectory() as name:
    folder = pathlib.Path(name)
    dense, ours, theirs = folder / "dense.gguf", folder / "ours.gguf", folder / "theirs.gguf"
    run(program, model, dense, "F32")
    for kind in ["Q8_0", "Q4_0"]:
        run(program, model, ours, kind)
        run("llama-quantize", "--pure", dense, theirs, kind)
        expected = tensors(theirs)
        differing = [name for name, tensor in tensors(ours).items() if tensor.data.tobytes() != expected[name].data.tobytes()]
        assert not differing, differing
        run("llama-bench", "-m", ours, "-p", "4", "-n", "0", "-r", "1")
        print(f"{kind}: llama.cpp makes the same bytes in all {len(expected)} tensors, and runs our file")

    for kind in ["Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]:
        run("llama-quantize", dense, theirs, kind)  # It mixes types, and has a fallback for rows that are not whole blocks.
        run(program, model, ours, "F32", theirs)
        decoded, count = tensors(ours), 0
        for name, tensor in tensors(theirs).items():
            assert np.array_equal(gguf.dequantize(tensor.data, tensor.tensor_type), decoded[name].data), name
            count += tensor.tensor_type.name == kind
        assert count > 0
        print(f"{kind}: we decode llama.cpp's file as its package does; {count} tensors have that type")
