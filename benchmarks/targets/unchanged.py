"""Live comparisons of unchanged cases: the false alarms, and how often the intervals hold 1.

Each run compares a commit with itself on 20 convolutions, half on torch and half on onnxruntime.
"""

import argparse
import math
import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean, stdev

from gate import commit, compare, git
from scipy.stats import t

from perfsuite.verdict.intervals import FEWEST_LAUNCHES

MATRIX = """
defaults.threads = 1
engines.torch.kind = "torch"
engines.ort.kind = "onnxruntime"
workloads.conv = {{ kind = "conv", op = "conv2d", padding = 1 }}

[[matrix]]
workload = "conv"
engine = ["torch", "ort"]
params.shape = {shapes}
min_time = "300ms"
"""
SHAPES = [[c, c, side, side, 3, 3] for c in (64, 128) for side in (28, 40, 56, 72, 96)]


def holds_at_95(logs: list[float]) -> bool:
    """A plain interval for one case, which can fail often enough to be checked."""
    return abs(fmean(logs)) <= t.ppf(0.975, len(logs) - 1) * stdev(logs) / math.sqrt(len(logs))


def judged(run: list[dict]) -> list[dict]:
    """A case that time cut short of an interval could raise no alarm, so it is no evidence."""
    return [case for case in run if len(case["trials"]) >= FEWEST_LAUNCHES]


def report(cases: list[dict]) -> int:
    """Returns the false alarms."""
    alarms = sum(case["verdict"] in ("regressed", "improved") for case in cases)
    print(f"{alarms} false alarms in {len(cases)} comparisons: {verdicts(cases)}")
    for name in cases[0]["metrics"]:
        changes = [case["metrics"][name] for case in cases]
        held = sum(change["low"] <= 1 <= change["high"] for change in changes)
        plain = sum(holds_at_95(change["log_ratios"]) for change in changes)
        print(f"{name}: {held} reported intervals hold 1, and {plain} plain 95% intervals")
    return alarms


def verdicts(cases: list[dict]) -> dict[str, int]:
    return dict(Counter(case["verdict"] for case in cases))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--comparisons", type=int, default=200)
    parser.add_argument("--time-budget", default="6min", help="of each run")
    options, cases = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "perfsuite.toml").write_text(MATRIX.format(shapes=SHAPES))
        git(root, "init")
        commit(root)
        while len(cases) < options.comparisons:
            run, seconds = compare(root, "HEAD", "--time-budget", options.time_budget)
            print(f"{verdicts(run)} in {seconds:.0f} s", flush=True)
            if not judged(run):
                raise SystemExit("no case reached an interval")
            cases += judged(run)
    return 1 if report(cases) else 0


if __name__ == "__main__":
    raise SystemExit(main())
