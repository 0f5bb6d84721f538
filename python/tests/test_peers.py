"""The benchmark against PyTorch runs."""

import json
import subprocess
import sys

from harness import ROOT, built


def test_the_peer_benchmark_prints_a_ratio_for_each_peer():
    options = ["--binary", built("wgpu-optim"), "--size", "4096", "--json", "--targets"]
    options += ["--only", "flat", "matrix", "rows"]
    command = [sys.executable, ROOT / "benches/peers.py", *options]
    rows = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["rows"]
    found = {(row["peer"], row["shape"], row["target"]) for row in rows}
    assert found >= {
        ("fused Adam", "1 x 4096", 1),
        ("foreach AdaDelta", "1 x 4096", 3),
        *((f"fastest {rule}", "1 x 4096", 2.5) for rule in ["NAdam", "RAdam", "Adamax"]),
        ("fastest Adafactor", "1 x 64 x 64", 2.5),
        ("SparseAdam", "1 x 16 x 59", 3),
    }
    assert all(row["speedup"] == row["peer_ms"] / row["our_ms"] for row in rows)
