"""The ggml engine's latency against a bare C loop, and what plan-only costs.

It needs a C compiler. Run nothing beside it. It exits 1 if a target is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from common import mean_and_margin

from perfsuite.engines.ggml.library import default_folder
from perfsuite.environments.side import SideSetup
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case
from perfsuite.matrix.load import load_matrix
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launching.launch import Launch, load_together
from perfsuite.measuring.launching.loader import Loader
from perfsuite.measuring.observations import Observations
from perfsuite.worker.drivers.batched import Batches
from perfsuite.worker.messages import Turn

LAUNCHES = 10
TURNS = 20
CALLS_PER_TURN = 5
MATRIX = """
defaults.threads = 1
[engines]
im2col = { kind = "ggml", path = "im2col" }
direct = { kind = "ggml", path = "direct" }
plan-im2col = { kind = "ggml", path = "im2col", plan_only = true }
plan-direct = { kind = "ggml", path = "direct", plan_only = true }
[workloads]
conv = { kind = "conv", op = "conv3d", padding = 1 }
[[matrix]]
workload = "conv"
engine = ["im2col", "direct"]
params = { shape = [[1, 2, 16, 32, 4, 3, 3, 3], [8, 8, 24, 24, 4, 3, 3, 3]] }
[[matrix]]
workload = "conv"
engine = ["plan-im2col", "plan-direct"]
params = { shape = [[320, 320, 104, 158, 8, 3, 3, 3]] }
"""


def compile_bare_loop(program: Path) -> None:
    headers, library = default_folder().parent / "include", default_folder() / "lib"
    source = Path(__file__).with_name("bare_ggml.c")
    links = [f"-L{library}", f"-Wl,-rpath,{library}", "-lggml-cpu", "-lggml-base"]
    subprocess.run(["cc", "-O2", f"-I{headers}", source, "-o", program, *links], check=True)


def ratio_to_bare(case: Case, subject: CaseOnSide, program: Path) -> float:
    command = [program, case.engine.name, *map(str, case.params["shape"][:5])]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    ratios = []
    with (
        subprocess.Popen(command, **pipes) as bare,
        Launch(Loader(Observations(subject))) as launch,
    ):
        load_together([launch])
        for _ in range(TURNS):
            with launch.awake():
                timings = launch.take(Batches.take, Turn(1, CALLS_PER_TURN, is_paired=False))
            ours = statistics.median(each.wall for each in timings)
            print(CALLS_PER_TURN, file=bare.stdin)
            ratios.append(ours / statistics.median(map(float, bare.stdout.readline().split())))
    return statistics.median(ratios)


def plan_only_is_cheap(root: Path, cases: list[Case], side: SideSetup, host: Host) -> bool:
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "perfsuite", "run", "-k", "plan"], cwd=root, check=True)
    seconds, peak = time.monotonic() - start, 0
    for case in cases:
        with Launch(Loader(Observations(CaseOnSide(case, side, host)))) as launch:
            load_together([launch])
            peak = max(peak, launch.memory.peak() + psutil.Process().memory_info().rss)
    print(f"plan-only, both paths: {seconds:.2f} s, {peak / 1e6:.0f} MB with the parent")
    return seconds < 2 and peak < 200e6


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "perfsuite.toml").write_text(MATRIX)
        compile_bare_loop(root / "bare")
        matrix = load_matrix(root / "perfsuite.toml")
        side, host = SideSetup.of(matrix), Host(root)
        met = plan_only_is_cheap(root, list(matrix.cases[-2:]), side, host)
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # cores differ in speed
        for case in matrix.cases[:-2]:
            subject = CaseOnSide(case, side, host)
            ratios = [ratio_to_bare(case, subject, root / "bare") for _ in range(LAUNCHES)]
            print(f"{case.id}: ours / bare C = {mean_and_margin(ratios)}", flush=True)
            met &= abs(statistics.fmean(ratios) - 1) < 0.02
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
