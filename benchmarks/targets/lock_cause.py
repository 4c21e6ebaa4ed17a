"""Whether one command names the package, the release and the node behind a lock's slowdown.

The lock raises 30 real packages, and onnxruntime among them from 1.20.0. It needs Python 3.10 to
3.13, for which that release was built.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from common import commit_all, run_perfsuite
from lock_bump import BUMPS

MATRIX = """
defaults = { threads = 1, threshold = "5%" }
engines.ort = { kind = "onnxruntime", python = "../env" }
workloads.net = { kind = "onnx", path = "net.onnx" }
matrix = [{ workload = "net", engine = "ort" }]
"""
GRAPH = """<ir_version: 8, opset_import: ["": 17]>
net (float[2, 16, 56, 56] x) => (float[2, 16, 56, 56] y) {
    [conv1] a = Conv(x, w)  [relu] b = Relu(a)  [selu] c = Selu(b)  [conv2] y = Conv(c, w)
}"""


def main(folder: Path) -> int:
    versions = BUMPS.replace("onnxruntime 1.24.1", "onnxruntime 1.20.0").split()
    (root := folder / "project").mkdir()
    model = onnx.parser.parse_model(GRAPH)
    weights = np.full((16, 16, 1, 1), 0.1, "f")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, root / "net.onnx")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python"]
    for side in (versions[1::3], versions[2::3]):
        pins = [f"{name}=={version}" for name, version in zip(versions[::3], side, strict=True)]
        subprocess.run([*pip, "install", "-q", "onnx", *pins], check=True)
        (root / "requirements.txt").write_bytes(subprocess.check_output([*pip, "freeze"]))
        commit_all(root, MATRIX)
    (case,) = run_perfsuite(root, "compare", "HEAD~1", "HEAD", "--explain")[1]["cases"]
    suspect, *others = case["explanation"]["suspects"]
    is_named = "onnxruntime" in suspect and suspect.endswith("release is 1.21.0") and not others
    return not (is_named and case["causes"][0]["op"] == "Selu")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
