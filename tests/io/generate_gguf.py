#!/usr/bin/env python3
"""Writes files/formats.gguf with llama.cpp's own Python package. Needs gguf and NumPy."""

import pathlib

import gguf
import numpy as np

Kind = gguf.GGMLQuantizationType
random = np.random.default_rng(0)
writer = gguf.GGUFWriter(pathlib.Path(__file__).with_name("files") / "formats.gguf", "none")
writer.add_custom_alignment(64)
for kind, value in {"uint8": 200, "int8": -100, "uint16": 60_000, "int16": -30_000, "uint32": 2**31, "int32": -7,
                    "uint64": 2**63, "int64": -(2**40), "float32": 0.5, "float64": 0.1, "bool": True, "string": "é"}.items():
    getattr(writer, f"add_{kind}")(kind, value)
writer.add_array("strings", ["a", "", "bc"])
writer.add_array("floats", [1.5, -2.0])

# Random bits reach every code and every packed scale. Only the float16 scales are chosen, to be finite.
halves = {"Q8_0": [0], "Q4_0": [0], "Q4_1": [0, 2], "Q5_0": [0], "Q5_1": [0, 2], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208]}
for name, offsets in halves.items():
    elements, size = gguf.GGML_QUANT_SIZES[Kind[name]]
    blocks = random.integers(0, 256, (512 // elements, size), dtype=np.uint8)
    for offset in offsets:
        blocks[:, offset:offset + 2] = random.normal(0, 0.01, (len(blocks), 1)).astype(np.float16).view(np.uint8)
    writer.add_tensor(name, blocks.reshape(2, -1), raw_dtype=Kind[name])
    writer.add_tensor(f"{name}.values", gguf.dequantize(blocks.reshape(2, -1), Kind[name]))

source = (random.normal(0, 1, (12, 32)) * np.logspace(-7, 4, 12)[:, None]).astype(np.float32)
source[0] = 0
source[1] = np.arange(32) * 8 - 127.5 + (np.arange(32) == 0) * 0.5  # Ties.
writer.add_tensor("source", source)
for name in ["Q8_0", "Q4_0", "BF16"]:
    writer.add_tensor(f"source.{name}", gguf.quantize(source, Kind[name]), raw_dtype=Kind[name])
writer.add_tensor("source.F16", source.astype(np.float16))
writer.add_tensor("Q2_K", np.zeros((1, 84), np.uint8), raw_dtype=Kind.Q2_K)
writer.add_tensor("I32", np.array([1, -2, 3], np.int32))

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
