#!/usr/bin/env python3
"""Compares the logits of timm/resnet18.a1_in1k in slimgrad and in PyTorch. Needs PyTorch, safetensors and huggingface_hub."""

import pathlib
import subprocess
import sys
import tempfile

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

sys.dont_write_bytecode = True
ROOT = pathlib.Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "bench"))
from pytorch_models import ResNet18  # noqa: E402

subprocess.run(["bash", "-c", "source scripts/setup.sh && install_missing doctest-dev && build release resnet_logits"], cwd=ROOT, check=True)
weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
model = ResNet18(lean=False).eval()
model.load_state_dict(load_file(weights))
torch.manual_seed(0)
for size in [(224, 224), (197, 251)]:
    images = torch.nn.functional.interpolate(torch.randn(3, 3, 12, 12), size, mode="bicubic") + 0.3 * torch.randn(3, 3, *size)
    with tempfile.TemporaryDirectory() as folder:
        save_file({"images": images.permute(0, 2, 3, 1).contiguous()}, f"{folder}/images")
        subprocess.run([ROOT / "build/release/tests/resnet_logits", "--weights", weights, "--images", f"{folder}/images", "--out", f"{folder}/out"], check=True)
        gap = (load_file(f"{folder}/out")["logits"] - model.logits(images)).abs().max().item()
    print(f"{size}: the largest difference is {gap:.1e}")
    if not gap < 1e-3:
        sys.exit("FAILED: it must be under 1e-3")
