#!/usr/bin/env python3
"""Writes files/formats.safetensors with Hugging Face's own library. Needs PyTorch and safetensors."""

import pathlib

import torch
from safetensors.torch import save_file

reals = {"F16": torch.half, "BF16": torch.bfloat16, "F32": torch.float, "F64": torch.double}
signed = {"I8": torch.int8, "I16": torch.int16, "I32": torch.int32, "I64": torch.int64}
unsigned = {"U8": torch.uint8, "U16": torch.uint16, "U32": torch.uint32, "U64": torch.uint64}

tensors = {name: torch.tensor([1, -2.5, 2**-24, 49152, -torch.inf, torch.nan], dtype=kind) for name, kind in reals.items()}
tensors |= {name: torch.tensor([0, -100, 127]).to(kind) for name, kind in signed.items()}
tensors |= {name: torch.tensor([0, 200, 127]).to(kind) for name, kind in unsigned.items()}
tensors |= {"BOOL": torch.tensor([True, False]), "F8": torch.ones(3).to(torch.float8_e4m3fn),
            "scalar": torch.tensor(7.0), "empty": torch.zeros(0), "no_columns": torch.zeros(2, 0)}
save_file(tensors, pathlib.Path(__file__).with_name("files") / "formats.safetensors", {"format": "pt"})
