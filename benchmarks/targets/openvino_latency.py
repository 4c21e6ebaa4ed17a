"""The OpenVINO engine's latency over that of `benchmark_app`, which take turns on the same files.

It exits 1 if they are more than 3% apart. Run it on an otherwise idle machine.
"""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import mean_and_margin

from perfsuite.base.variables import NO_TELEMETRY

ROUNDS, SECONDS, LIMIT = 10, 2, 0.03
ENVIRONMENT = {**os.environ, **NO_TELEMETRY, "CI": "true"}
MATRIX = """
defaults = {{ launches = 1, min_time = "{seconds}s", gate = "latency" }}
engines.ov = {{ kind = "openvino", threads = {threads}, streams = 1, precision = "float32" }}
workloads.net = {{ kind = "onnx", path = "{name}.onnx" }}
matrix = {{ workload = "net", engine = "ov" }}
"""


def save_resnet(path: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    torch.onnx.export(model, (torch.rand(1, 3, 224, 224),), path, verbose=False)


def by_its_tool(root: Path, name: str, threads: int) -> float:
    program = shutil.which("benchmark_app", path=Path(sys.executable).parent)
    flags = (
        f"-hint none -api sync -nstreams 1 -nthreads {threads} -infer_precision f32 -t {SECONDS}"
    )
    command = [program, "-m", root / f"{name}.onnx", *flags.split()]
    said = subprocess.check_output(command, text=True, env=ENVIRONMENT)
    return float(re.search(r"Median: +([\d.]+) ms", said)[1]) / 1e3


def by_ours(root: Path, name: str, threads: int) -> float:
    (root / "perfsuite.toml").write_text(MATRIX.format(name=name, threads=threads, seconds=SECONDS))
    command = [sys.executable, "-m", "perfsuite", "run", "--json", "out.json"]
    subprocess.run(command, cwd=root, check=True, capture_output=True)
    (case,) = json.loads((root / "out.json").read_text())["cases"]
    return case["metrics"]["latency"]["summary"]["median"]


def main(root: Path) -> bool:
    save_resnet(root / "resnet.onnx")
    is_met = True
    for threads in (1, 2):
        rounds = []
        for number in range(ROUNDS):
            tools = (by_its_tool, by_ours)[:: 1 if number % 2 else -1]
            seconds = {tool: tool(root, "resnet", threads) for tool in tools}
            rounds.append((seconds[by_its_tool], seconds[by_ours]))
        ratios = [ours / theirs for theirs, ours in rounds]
        theirs, ours = (statistics.median(each) * 1e3 for each in zip(*rounds, strict=True))
        print(
            f"{threads} threads: {ours:.2f} ms, against {theirs:.2f} ms. "
            f"The ratio is {mean_and_margin(ratios)}"
        )
        is_met &= abs(statistics.fmean(ratios) - 1) <= LIMIT
    return is_met


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder)))
