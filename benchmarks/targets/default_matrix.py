"""The time that this repository's own matrix takes. Run nothing beside it.

itself: a comparison with itself in 15 minutes.
docs: a change to docs with --skip-untouched, beside an earlier commit's.
perf: a warm `make perf`, beside an earlier commit's.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from gate import commit, compare, git
from rivals import EARLIER

ROOT = Path(__file__).parents[2]


def itself(clone: Path) -> bool:
    _warm(clone)
    verdicts = _after_a_change_to_docs(clone, "--time-budget", "15min")[0]
    return verdicts.keys() == {"unchanged"}


def docs(clone: Path) -> bool:
    def seconds() -> float:
        first = _after_a_change_to_docs(clone, "--skip-untouched")[1]
        _after_a_change_to_docs(clone, "--skip-untouched")  # which may remember the first
        return first

    return _share_of_the_earlier_time(clone, seconds) <= 0.25


def perf(clone: Path) -> bool:
    def seconds() -> float:
        start = time.monotonic()
        _python(clone, "pytest", "-m", "perf")
        return time.monotonic() - start

    return _share_of_the_earlier_time(clone, seconds) <= 0.6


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


def _share_of_the_earlier_time(clone: Path, seconds: Callable[[], float]) -> float:
    times = []
    for ref in (git(clone, "rev-parse", "HEAD").strip(), EARLIER):
        git(clone, "checkout", "--detach", ref)
        _warm(clone)
        times.append(seconds())
        print(f"{ref[:7]}: {times[-1]:.0f} s", flush=True)
    print(f"it takes {times[0] / times[1]:.2f}x the earlier time")
    return times[0] / times[1]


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
    trials = {"itself": itself, "docs": docs, "perf": perf}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    trial = trials[parser.parse_args().trial]
    with tempfile.TemporaryDirectory() as folder:
        git(Path(folder), "clone", str(ROOT), "clone")
        return 0 if trial(Path(folder, "clone")) else 1


if __name__ == "__main__":
    raise SystemExit(main())
