"""What the benchmarks of perfsuite's own targets share."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path


def save_convolutions(path: Path, *, layers: int, side: int, channels: int = 32) -> None:
    """A chain of equal 3x3 convolutions, so that work is proportional to `layers`."""
    import numpy as np
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    # The identity, so that the output is the same however many layers there are.
    weight = np.zeros((channels, channels, 3, 3), np.float32)
    weight[range(channels), range(channels), 1, 1] = 1
    names = ["x", *(f"hidden{index}" for index in range(1, layers)), "y"]
    shape = [1, channels, side, side]
    graph = helper.make_graph(
        [
            helper.make_node("Conv", [names[n], "w"], [names[n + 1]], pads=[1] * 4)
            for n in range(layers)
        ],
        "convolutions",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, shape)],
        [numpy_helper.from_array(weight, "w")],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )


def mean_and_margin(values: Sequence[float]) -> str:
    """The mean and two standard errors."""
    margin = 2 * statistics.stdev(values) / len(values) ** 0.5
    return f"{statistics.fmean(values):.4f} ± {margin:.4f}"


def commit_all(root: Path, matrix: str) -> None:
    (root / "perfsuite.toml").write_text(matrix)
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"]
    for words in ("init -q", "add -A", "commit -q --allow-empty -m change"):
        subprocess.run([*git, *words.split()], cwd=root, check=True)


def run_perfsuite(root: Path, *arguments: str) -> tuple[int, dict]:
    """Shows its report and its time, and returns its exit code and its JSON."""
    start, out = time.monotonic(), root.parent / "out.json"
    code = subprocess.call([sys.executable, "-m", "perfsuite", *arguments, "--json", out], cwd=root)
    print(f"== {' '.join(arguments[:4])}: exit {code} after {time.monotonic() - start:.0f} s\n")
    return code, json.loads(out.read_text())
