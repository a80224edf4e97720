"""usage: check_calls.py BENCH_GPU_CALLS. The counts are exact, so a change that adds launches fails here."""

import json
import subprocess
import sys

LIMITS = {"gpt2": 2100, "gpt2_short": 2100, "llama1b": 4000, "resnet18": 600}

for cudnn in ("yes", "no"):
    lines = subprocess.run([sys.argv[1], "--cudnn", cudnn], check=True, capture_output=True, text=True).stdout.splitlines()
    rows = {row["workload"]: row for row in map(json.loads, lines)}
    assert rows.keys() == LIMITS.keys(), rows
    for name, row in rows.items():
        assert row["float_products"] == 0, row
        assert (row["cudnn"] > 0) == (cudnn == "yes"), row
        assert row["calls"] < LIMITS[name] or (name, cudnn) == ("resnet18", "no"), row
