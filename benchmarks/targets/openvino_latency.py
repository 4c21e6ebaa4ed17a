"""The OpenVINO engine's latency over that of `benchmark_app`, on one ResNet-50 file.

A shared machine changes speed by 10% from one run to the next. So both tools run at once, and are
suspended in turns. The calls that a suspension cuts are few, and equally many for both. It exits 1
if their medians are more than 3% apart. Run it on an otherwise idle machine.
"""

import contextlib
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from common import mean_and_margin

from perfsuite.base.variables import NO_TELEMETRY

ROUNDS, CALLS, CALLS_IN_A_TURN, LIMIT = 4, 150, 6, 0.03
MATRIX = """
defaults = {{ launches = 1, min_samples = {calls}, gate = "latency" }}
engines.ov = {{ kind = "openvino", threads = {threads}, streams = 1, precision = "float32" }}
workloads.net = {{ kind = "onnx", path = "net.onnx" }}
matrix = {{ workload = "net", engine = "ov" }}
"""


def save_resnet(path: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    torch.onnx.export(model, (torch.rand(1, 3, 224, 224),), path, verbose=False)


def send(tool: subprocess.Popen, number: signal.Signals) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for each in (top := psutil.Process(tool.pid), *top.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                each.send_signal(number)


def both_medians(root: Path, threads: int) -> tuple[float, float]:
    """Give `benchmark_app`'s seconds, and then ours."""
    (root / "perfsuite.toml").write_text(MATRIX.format(threads=threads, calls=CALLS))
    flags = f"-m net.onnx -hint none -api sync -nstreams 1 -nthreads {threads} -niter {CALLS}"
    theirs = subprocess.Popen(
        [Path(sys.executable).with_name("benchmark_app"), *flags.split(), "-infer_precision=f32"],
        cwd=root,
        env={**os.environ, **NO_TELEMETRY, "CI": "true", "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        text=True,
    )
    first = next(
        filter(None, (re.search(r"First inference took ([\d.]+)", e) for e in theirs.stdout))
    )
    send(theirs, signal.SIGSTOP)
    command = [sys.executable, "-m", "perfsuite", "run", "--json", "out.json"]
    ours = subprocess.Popen(command, cwd=root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    time.sleep(2)  # for its start
    send(ours, signal.SIGSTOP)
    while running := [tool for tool in (theirs, ours) if tool.poll() is None]:
        for tool in running:
            send(tool, signal.SIGCONT)
            time.sleep(CALLS_IN_A_TURN * float(first[1]) / 1e3)
            send(tool, signal.SIGSTOP)
    (case,) = json.loads((root / "out.json").read_text())["cases"]
    milliseconds = float(re.search(r"Median: +([\d.]+) ms", theirs.stdout.read())[1])
    return milliseconds / 1e3, case["metrics"]["latency"]["summary"]["median"]


def main(root: Path) -> bool:
    save_resnet(root / "net.onnx")
    is_met = True
    for threads in (1, 2):
        rounds = [both_medians(root, threads) for _ in range(ROUNDS)]
        ratios = [ours / theirs for theirs, ours in rounds]
        theirs, ours = (statistics.median(each) * 1e3 for each in zip(*rounds, strict=True))
        print(f"{threads} threads: {ours:.1f} ms over {theirs:.1f} ms is {mean_and_margin(ratios)}")
        is_met &= abs(statistics.fmean(ratios) - 1) <= LIMIT
    return is_met


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder)))
