"""Commands beside hyperfine, and tests beside pytest-benchmark. Run nothing beside it.

hyperfine must be on PATH. `tests` takes a project's folder, and then pytest's arguments.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rivals
from common import commit_all
from gate import NEIGHBOURS, compare, neighbours

SECONDS = 0.05
ROUNDS = 5
COMPARISONS = 5  # of each kind
LOOP = "awk 'BEGIN { for (i = 0; i < %d; i++) sum += i; print \"done\" }'\n"
MATRIX = """engines.plain.kind = "python"
workloads.it = %s
[[matrix]]
workload = "it"
engine = "plain"
"""


def hyperfine(root: Path, *scripts: str) -> list[dict]:
    out = root.parent / "hyperfine.json"
    words = ["hyperfine", "-N", "--warmup=3", f"--export-json={out}", *(f"sh {s}" for s in scripts)]
    subprocess.run(words, cwd=root, check=True, capture_output=True)
    return json.loads(out.read_text())["results"]


def medians(root: Path, out: Path, *arguments: object) -> dict[str, float]:
    rivals.run(root, "-m", "perfsuite", "run", *arguments, "--json", out)
    cases = json.loads(out.read_text())["cases"]
    return {
        e["params"].get("test", ""): e["metrics"]["latency"]["summary"]["median"] for e in cases
    }


def make_command(root: Path) -> int:
    """Write a script that takes about `SECONDS`, and return its number of steps."""
    root.mkdir()
    (root / "work.sh").write_text(LOOP % 10**6)
    steps = round(10**6 * SECONDS / hyperfine(root, "work.sh")[0]["median"])
    (root / "work.sh").write_text(LOOP % steps)
    commit_all(root, MATRIX % '{ kind = "command", command = "sh work.sh" }')
    return steps


def accuracy(root: Path, _: list[str]) -> bool:
    make_command(root)
    ratios = []
    for _round in range(ROUNDS):
        theirs = hyperfine(root, "work.sh")[0]["median"]
        (ours,) = medians(root, root.parent / "out.json").values()
        ratios.append(ours / theirs)
        print(f"hyperfine {theirs * 1000:.2f} ms, perfsuite {ours * 1000:.2f} ms")
    print(f"ratio {statistics.median(ratios):.4f}, from {min(ratios):.4f} to {max(ratios):.4f}")
    return abs(statistics.median(ratios) - 1) <= 0.02


def noisy(root: Path, _: list[str]) -> bool:
    """Hold hyperfine to the same 2%, both by its means and by their standard deviations."""
    steps = make_command(root)
    (root.parent / "base.sh").write_text(LOOP % steps)
    called: dict[tuple[str, float], list[bool]] = {}
    for tool in ("perfsuite", "hyperfine"):
        start = time.monotonic()
        with neighbours(NEIGHBOURS):
            for factor in (1, 1.05) * COMPARISONS:
                (root / "work.sh").write_text(LOOP % round(steps * factor))
                for rule, verdict in _verdicts(tool, root).items():
                    is_called = verdict == "regressed" or (factor == 1 and verdict == "improved")
                    called.setdefault((rule, factor), []).append(is_called)
        print(f"{tool} took {time.monotonic() - start:.0f} s")
    for rule in dict.fromkeys(rule for rule, _ in called):
        alarms, caught = (sum(called[rule, factor]) for factor in (1, 1.05))
        print(f"{rule}: false alarms {alarms}, caught {caught}, of {COMPARISONS} each")
    return not any(called["perfsuite", 1]) and all(called["perfsuite", 1.05])


def _verdicts(tool: str, root: Path) -> dict[str, str]:
    if tool == "perfsuite":
        ((case,), seconds) = compare(root, "HEAD")
        print(f"  {case['verdict']} in {seconds:.0f} s", flush=True)
        return {tool: case["verdict"]}
    base, head = hyperfine(root, "../base.sh", "work.sh")
    change = head["mean"] / base["mean"] - 1
    spread = (1 + change) * sum((e["stddev"] / e["mean"]) ** 2 for e in (base, head)) ** 0.5
    verdict = "regressed" if change > 0 else "improved"
    limits = {"hyperfine, past 2%": 0.02, "hyperfine, past its ± too": max(0.02, spread)}
    return {rule: verdict if abs(change) > most else "unchanged" for rule, most in limits.items()}


def tests(scratch: Path, words: list[str]) -> bool:
    """Run a project's own pytest-benchmark tests, with the plug-in before and after perfsuite."""
    root, arguments, out = Path(words[0]).resolve(), words[1:], scratch.parent / "out.json"

    def by_plugin() -> dict[str, dict]:
        rivals.run(root, "-m", "pytest", *arguments, f"--benchmark-json={out}")
        return {e["fullname"]: e["stats"] for e in json.loads(out.read_text())["benchmarks"]}

    before = by_plugin()
    table = f'{{ kind = "pytest", select = {json.dumps(list(before))} }}'
    with tempfile.NamedTemporaryFile("w", dir=root, suffix=".toml") as matrix:
        print(MATRIX % table, file=matrix, flush=True)
        ours = medians(root, out, "--matrix", matrix.name)
    after, within = by_plugin(), 0
    for name, seconds in ours.items():
        runs = (before[name], after[name])
        agrees = any(abs(seconds - each["median"]) <= each["stddev"] for each in runs)
        in_quartiles = min(e["q1"] for e in runs) <= seconds <= max(e["q3"] for e in runs)
        theirs = ", ".join(f"{e['median'] * 1e6:.2f} ± {e['stddev'] * 1e6:.2f}" for e in runs)
        print(f"{name}: {seconds * 1e6:.2f} us against {theirs}; in its quartiles: {in_quartiles}")
        within += agrees
    print(f"{within} of {len(ours)} are within its standard deviation of its median")
    return within == len(ours)


if __name__ == "__main__":
    trials = {each.__name__: each for each in (accuracy, noisy, tests)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("words", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not trials[options.trial](Path(folder, "project"), options.words))
