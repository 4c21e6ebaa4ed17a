"""How well the gate tells a 5% slowdown from none, beside other tools.

40 cases of about 20 ms of ONNX convolutions, of which 20 do 5% more work on HEAD.
Run nothing beside it. It exits 1 if a target is missed.
"""

import argparse
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import tempfile
import time
import timeit
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import rivals
from common import save_convolutions
from rivals import Finding, Findings

CASES = 20  # of each kind
LAYERS = 20
LATENCY = 0.020
NEIGHBOURS = 3
RIVALS = {"pytest-benchmark": rivals.pytest_benchmark, "pyperf": rivals.pyperf}


def build_repository(root: Path, layers: dict[str, tuple[int, int]], side: int) -> None:
    """`layers` gives each case's depth on the branches `main` and `change`."""
    root.mkdir()
    tables = "".join(f'workloads.{n} = {{ kind = "onnx", path = "{n}.onnx" }}\n' for n in layers)
    (root / "perfsuite.toml").write_text(
        f'defaults.threads = 1\nengines.ort.kind = "onnxruntime"\n{tables}'
        f'[[matrix]]\nworkload = {json.dumps(list(layers))}\nengine = "ort"\n'
    )

    git(root, "init")
    for index, branch in enumerate(("main", "change")):
        git(root, "checkout", "-b", branch)
        for name, depths in layers.items():
            save_convolutions(root / f"{name}.onnx", layers=depths[index], side=side)
        commit(root)


def git(root: Path, *arguments: str) -> str:
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"]
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout


def commit(root: Path) -> str:
    git(root, "add", "-A")
    git(root, "commit", "--allow-empty", "-m", "change")
    return git(root, "rev-parse", "HEAD").strip()


def calibrate(folder: Path, layers: int) -> int:
    """The image side at which a call takes about `LATENCY` on this machine."""
    import numpy as np
    import onnxruntime

    side, path = 80, folder / "calibration.onnx"
    save_convolutions(path, layers=layers, side=side)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    call = partial(session.run, None, {"x": np.ones((1, 32, side, side), "float32")})
    return round(
        side * (LATENCY / statistics.median(timeit.repeat(call, number=1, repeat=50))) ** 0.5
    )


def compare(repository: Path, *arguments: str) -> tuple[list[dict], float]:
    """The cases of a `perfsuite compare`, and its seconds."""
    with tempfile.TemporaryDirectory() as folder:
        output, start = Path(folder, "comparison.json"), time.monotonic()
        command = ("-m", "perfsuite", "compare", *arguments, "--json", output)
        rivals.run(repository, *command, check=False)
        return json.loads(output.read_text())["cases"], time.monotonic() - start


def perfsuite_compare(repository: Path, names: list[str], *flags: str) -> Findings:
    cases, _ = compare(repository, "main", "change", *flags)
    undecided = sum(case["verdict"] == "inconclusive" for case in cases)
    launches, calls = (statistics.fmean(case[k] for case in cases) for k in ("launches", "calls"))
    print(f"perfsuite: {launches:.1f} launches, {calls:.0f} calls a case, {undecided} inconclusive")
    return {
        case["workload"]: Finding(
            case["metrics"]["latency"]["ratio"],
            case["verdict"] == "regressed",
            case["verdict"] == "improved",
        )
        for case in cases
    }


def burn_and_rest(seed: int) -> None:
    chance = random.Random(seed)
    while True:
        end = time.monotonic() + chance.uniform(2, 20)
        while time.monotonic() < end:
            pass
        time.sleep(chance.uniform(2, 20))


@contextmanager
def neighbours(count: int) -> Iterator[None]:
    """Every tool meets the same schedule, from its start."""
    processes = [
        multiprocessing.Process(target=burn_and_rest, args=(seed,), daemon=True)
        for seed in range(count)
    ]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()


def score(
    tool: str, findings: Findings, seconds: float, depth: int = LAYERS
) -> tuple[int, int, float]:
    same, slow = ([f for n, f in findings.items() if n.startswith(k)] for k in ("same", "slow"))
    alarms = sum(finding.slower or finding.faster for finding in same)
    caught = sum(finding.slower for finding in slow)
    errors = [
        100 * statistics.median(abs(finding.ratio - truth) for finding in group)
        for group, truth in ((same, 1), (slow, 1 + 1 / depth))
    ]
    print(
        f"{tool:18} false alarms {alarms:2}  caught {caught:2}  "
        f"called faster {sum(finding.faster for finding in slow):2}  "
        f"median error {errors[0]:.2f} / {errors[1]:.2f} points  {seconds:.0f} s",
        flush=True,
    )
    return alarms, caught, max(errors)


def build_forty(repository: Path, depth: int) -> list[str]:
    layers = {
        f"{kind}{number:02}": (depth, depth + extra)
        for number in range(CASES)
        for kind, extra in (("same", 0), ("slow", 1))
    }
    build_repository(repository, layers, calibrate(repository.parent, depth))
    return list(layers)


def contest(repository: Path, options: argparse.Namespace) -> bool:
    names = build_forty(repository, LAYERS)
    tools = {"perfsuite": perfsuite_compare, "asv": rivals.asv_continuous}
    scores, seconds = {}, {}
    for tool, judge in (tools | RIVALS if options.all_rivals else tools).items():
        with neighbours(NEIGHBOURS * options.neighbours):
            start = time.monotonic()
            findings = judge(repository, names)
            seconds[tool] = time.monotonic() - start
        scores[tool] = score(tool, findings, seconds[tool])
    sharper = rivals.asv_compare(repository, names, factor=rivals.THRESHOLD)
    score("asv --factor 1.02", sharper, seconds["asv"])
    alarms, caught, error = scores["perfsuite"]
    cost = seconds["perfsuite"] / seconds["asv"]
    print(f"perfsuite took {cost:.2f}x asv's time")
    most_error = 1 if options.neighbours else 0.7
    return alarms == 0 and caught >= CASES - 1 and error <= most_error and cost <= 0.6


def fine(repository: Path, options: argparse.Namespace) -> bool:
    """1% more work, at a threshold of 0.5%."""
    names = build_forty(repository, 100)
    flags = ("--threshold", "0.5%", "--time-budget", f"{options.minutes}min")
    results = []
    for tool, version in (("perfsuite", nullcontext), (rivals.EARLIER, rivals.earlier_perfsuite)):
        with version(), neighbours(NEIGHBOURS * options.neighbours):
            start = time.monotonic()
            findings = perfsuite_compare(repository, names, *flags)
            seconds = time.monotonic() - start
        results.append((*score(tool, findings, seconds, 100), seconds))
    (alarms, caught, _, now), (*_, earlier) = results
    print(f"perfsuite took {now / earlier:.2f}x the earlier time")
    return alarms == 0 and caught >= CASES - 1 and now <= 0.6 * earlier


def sensitivity(repository: Path, options: argparse.Namespace) -> bool:
    """10 cases for each slowdown near the default threshold of 2%."""
    depths = (50, 40, 33, 25)  # and one layer more on HEAD
    layers = {f"depth{d}_{number}": (d, d + 1) for d in depths for number in range(10)}
    build_repository(repository, layers, calibrate(repository.parent, 36))
    with neighbours(NEIGHBOURS * options.neighbours):
        findings = perfsuite_compare(repository, list(layers))
    for depth in depths:
        found = [f for name, f in findings.items() if name.startswith(f"depth{depth}_")]
        ratio = statistics.median(finding.ratio for finding in found)
        caught = sum(finding.slower for finding in found)
        print(f"{1 / depth:.1%} more work, measured as {ratio - 1:.1%}: caught {caught} of 10")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    flag = partial(parser.add_argument, action="store_true")
    flag("--neighbours", help="three processes that burn a core, then rest, for 2 to 20 s each")
    flag("--all-rivals", help="also pytest-benchmark and pyperf")
    flag("--sensitivity", help="instead, find the smallest slowdown that is caught")
    flag("--fine", help="instead, 1%% more work at a threshold of 0.5%%")
    parser.add_argument("--minutes", type=float, default=29, help="the time budget of --fine")
    options = parser.parse_args()
    trial = sensitivity if options.sensitivity else fine if options.fine else contest
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HOME"] = folder  # asv keeps its machine file there
        met = trial(Path(folder, "repository"), options)
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
