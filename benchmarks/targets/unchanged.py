"""Live comparisons of unchanged cases: how many fail, and how often the intervals hold 1.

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

from perfsuite.results.comparison import CaseComparison
from perfsuite.verdict.exit_codes import case_exit_code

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


def failure(case: dict) -> str | None:
    """Give the cause, if the case would exit 1, 3 or 4."""
    record = CaseComparison.model_validate(case)
    code = case_exit_code(record, strict=False)
    return f"{record.id} exits {int(code)}: {record.reason}" if code else None


def report(cases: list[dict]) -> int:
    """Returns the failures."""
    failures = list(filter(None, map(failure, cases)))
    print(
        f"{len(failures)} of {len(cases)} comparisons fail: {verdicts(cases)}", *failures, sep="\n"
    )
    dropped = [note for case in cases for note in case["notes"] if "were dropped" in note]
    print(f"{len(dropped)} dropped a shortcut", *dropped, sep="\n")
    for name in cases[0]["metrics"]:
        changes = [c["metrics"][name] for c in cases if "low" in c["metrics"].get(name, ())]
        held = sum(change["low"] <= 1 <= change["high"] for change in changes)
        plain = sum(holds_at_95(change["log_ratios"]) for change in changes)
        print(f"{name}: {verdicts(changes)}; {held} reported intervals hold 1, and {plain} at 95%")
    return len(failures)


def verdicts(cases: list[dict]) -> dict[str, int]:
    return dict(Counter(case["verdict"] for case in cases))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--comparisons", type=int, default=200)
    options, cases = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "perfsuite.toml").write_text(MATRIX.format(shapes=SHAPES))
        git(root, "init")
        commit(root)
        while len(cases) < options.comparisons:
            run, seconds = compare(root, "HEAD")
            print(f"{verdicts(run)} in {seconds:.0f} s", flush=True)
            cases += run
    return 1 if report(cases) > len(cases) / 100 else 0


if __name__ == "__main__":
    raise SystemExit(main())
