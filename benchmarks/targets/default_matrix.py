"""The time that this repository's own matrix takes. Run nothing beside it.

itself: a comparison with itself in 15 minutes.
docs: a change to docs with --skip-untouched, beside an earlier commit's.
perf: a warm `make perf`, beside an earlier commit's.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from gate import commit, compare, git
from rivals import EARLIER

from perfsuite.base.locations import cache_dir

ROOT = Path(__file__).parents[2]


def itself(clone: Path) -> bool:
    verdicts = _after_a_change_to_docs(clone, "--time-budget", "15min")[0]
    return verdicts.keys() == {"unchanged"}


def docs(clone: Path) -> float:
    shutil.rmtree(cache_dir() / "trails", ignore_errors=True)  # what earlier runs remember
    first = _after_a_change_to_docs(clone, "--skip-untouched")[1]
    _after_a_change_to_docs(clone, "--skip-untouched")  # which may remember the first
    return first


def perf(clone: Path) -> float:
    start = time.monotonic()
    _python(clone, "pytest", "-m", "perf")
    return time.monotonic() - start


TIMED = {"docs": (docs, 0.25), "perf": (perf, 0.6)}  # with the most of the earlier time


def _after_a_change_to_docs(clone: Path, *flags: str) -> tuple[Counter, float]:
    with (clone / "docs/measuring.md").open("a") as page:
        page.write("\nOne more line.\n")
    commit(clone)
    cases, seconds = compare(clone, "HEAD^", "HEAD", *flags)
    verdicts = Counter(case["verdict"] for case in cases)
    print(f"{' '.join(flags)}: {dict(verdicts)} in {seconds:.0f} s", flush=True)
    for case in (each for each in cases if each["verdict"] != "untouched"):
        for text in filter(None, [case["reason"], *case["notes"]]):
            print(f"  {case['id']}: {text}", flush=True)
    return verdicts, seconds


def _warm(clone: Path) -> None:
    """Fill the caches, by a short launch of each case."""
    text, matrix = (clone / "perfsuite.toml").read_text(), clone / "warming.toml"
    brief = '[defaults]\nlaunches = 1\nmax_warmup = "1ms"\n'
    matrix.write_text(text.replace("[defaults]\n", brief))
    _python(clone, "compileall", "-q", "perfsuite")
    _python(clone, "pytest", "-m", "perf", "--perf-matrix", matrix.name)
    matrix.unlink()


def _python(clone: Path, *arguments: str) -> None:
    variables = {**os.environ, "PYTHONPATH": str(clone)}
    command = [sys.executable, "-m", *arguments]
    subprocess.run(command, cwd=clone, env=variables, check=True, stdout=subprocess.DEVNULL)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="+", choices=["itself", *TIMED])
    chosen = parser.parse_args().trials
    timed = {name: TIMED[name] for name in chosen if name in TIMED}
    with tempfile.TemporaryDirectory() as folder:
        git(Path(folder), "clone", str(ROOT), "clone")
        _warm(clone := Path(folder, "clone"))
        is_met = "itself" not in chosen or itself(clone)
        now = {name: seconds(clone) for name, (seconds, _) in timed.items()}
        if timed:
            git(clone, "checkout", "--detach", EARLIER)
            _warm(clone)
        for name, (seconds, most) in timed.items():
            earlier = seconds(clone)
            share = now[name] / earlier
            print(f"{name}: {now[name]:.0f} s, {share:.2f}x the {earlier:.0f} s of {EARLIER}")
            is_met &= share <= most
    return 0 if is_met else 1


if __name__ == "__main__":
    raise SystemExit(main())
