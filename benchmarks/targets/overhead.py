"""What perfsuite itself costs: error in latency, a worker's memory, and the time to list cases.

Run it on an otherwise idle machine. It exits 1 if a target is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import mean_and_margin, save_convolutions

from perfsuite.environments.side import SideSetup
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case
from perfsuite.matrix.load import load_matrix
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.drivers.sampling import Sampler
from perfsuite.measuring.launcher import measure
from perfsuite.measuring.launching.launch import Launch, load_together
from perfsuite.measuring.launching.loader import Loader
from perfsuite.measuring.observations import Observations
from perfsuite.verdict.stopping import AtLeast
from perfsuite.worker.drivers.batched import Batches
from perfsuite.worker.messages import Turn

LAUNCHES = 10
TURNS = 30
CALLS_PER_TURN = 10

BENCH = """
def trivial():
    return int

def module():
    import torch
    return torch.nn.Conv2d(32, 32, 3).eval(), torch.rand(1, 32, 72, 72)
"""
MATRIX = """
defaults.threads = 1
engines = { ort.kind = "onnxruntime", torch.kind = "torch", plain.kind = "python" }
workloads.short = { kind = "onnx", path = "short.onnx" }
workloads.long = { kind = "onnx", path = "long.onnx" }
workloads.module = { kind = "python", factory = "bench:module" }
workloads.trivial = { kind = "python", factory = "bench:trivial" }
matrix = [
  { workload = ["short", "long"], engine = "ort" },
  { workload = "module", engine = "torch" },
  { workload = "trivial", engine = "plain" },
]
"""
# What someone would write without perfsuite. It times one loop for each line it is sent.
BARE_LOOP = """
import sys, time
if sys.argv[1] == "module":
    import bench, torch
    torch.set_num_threads(1)
    model, x = bench.module()
    mode = torch.inference_mode()
    mode.__enter__()
    call = lambda: model(x)
else:
    import numpy, onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(sys.argv[1] + ".onnx", options)
    feed = {"x": numpy.random.rand(*session.get_inputs()[0].shape).astype("float32")}
    call = lambda: session.run(["y"], feed)
for line in sys.stdin:
    start = time.perf_counter()
    for _ in range(int(line)):
        call()
    print((time.perf_counter() - start) / int(line), flush=True)
"""


def ratio_to_bare_loop(case: Case, side: SideSetup, host: Host) -> tuple[float, float]:
    """Reported over bare latency for one launch of each, taking turns, and the latency."""
    command = [sys.executable, "-c", BARE_LOOP, case.workload.name]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        host.lock.exclusive(),
        subprocess.Popen(command, cwd=side.root, text=True, **pipes) as bare,
        Launch(Loader(Observations(CaseOnSide(case, side, host)))) as launch,
    ):

        def time_bare() -> float:
            print(CALLS_PER_TURN, file=bare.stdin, flush=True)
            return float(bare.stdout.readline())

        load_together([launch])
        time_bare()

        def timer(calls: int, count: int) -> list:
            return launch.take(Batches.take, Turn(calls, count, is_paired=False))

        sampler = Sampler([timer], [(turn,) for turn in launch.first_calls()])
        sampler.warm_up(10)
        ratios = []
        for _ in range(TURNS):
            with launch.awake():
                rounds = sampler.sample(AtLeast(len(sampler.rounds) + CALLS_PER_TURN))
            ours = statistics.fmean(turn.wall for (turn,) in rounds[-CALLS_PER_TURN:])
            ratios.append(ours / time_bare())
    return statistics.median(ratios), ours


def time_list(matrix: Path) -> float:
    command = [Path(sys.executable).with_name("perfsuite"), "list", "--matrix", matrix]
    times = []
    for _ in range(7):
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def report(name: str, figure: str, *, met: bool) -> bool:
    print(f"{name:48} {figure:18} {'met' if met else 'MISSED'}", flush=True)
    return met


def main(folder: Path) -> bool:
    save_convolutions(folder / "short.onnx", layers=2, side=64)
    save_convolutions(folder / "long.onnx", layers=20, side=80)
    (folder / "bench.py").write_text(BENCH)
    (folder / "perfsuite.toml").write_text(MATRIX)
    sizes = list(range(100))
    block = f'workload = "trivial", engine = "plain", params = {{ a = {sizes}, b = {sizes} }}'
    (folder / "large.toml").write_text(
        MATRIX.partition("matrix =")[0] + f"matrix = [{{ {block} }}]"
    )
    matrix = load_matrix(folder / "perfsuite.toml")
    side, host = SideSetup.of(matrix), Host(folder / "cache")
    met = []

    default = Path(__file__).parents[2] / "perfsuite.toml"
    for name, path, limit in (
        ("default", default, 0.5),
        ("10,000 cases", folder / "large.toml", 3),
    ):
        seconds = time_list(path)
        met.append(
            report(f"list, {name} (under {limit} s)", f"{seconds:.2f} s", met=seconds < limit)
        )

    *timed, trivial = matrix.cases
    peak = measure(CaseOnSide(trivial, side, host)).figure("peak_rss", "max")
    met.append(report("trivial worker (under 60 MB)", f"{peak / 1e6:.1f} MB", met=peak < 60e6))

    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # virtual cores differ in speed
    for case in timed:
        ratios, seconds = zip(
            *(ratio_to_bare_loop(case, side, host) for _ in range(LAUNCHES)), strict=True
        )
        latency = f"{statistics.median(seconds) * 1e3:.1f} ms"
        name = f"reported / bare, {case.engine.name}, {latency} (within 1%)"
        met.append(
            report(name, mean_and_margin(ratios), met=abs(statistics.fmean(ratios) - 1) < 0.01)
        )
    return all(met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(Path(scratch)) else 1)
