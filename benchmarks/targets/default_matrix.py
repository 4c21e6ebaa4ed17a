"""The time that this repository's own matrix takes. Run nothing beside it.

itself: a comparison with itself in 15 minutes, then one of a change to docs with --skip-untouched.
perf: a warm `make perf`, beside an earlier commit's.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from gate import commit, compare, git

ROOT = Path(__file__).parents[2]
EARLIER = "4a137fe"


def itself(clone: Path) -> bool:
    with (clone / "docs/measuring.md").open("a") as page:
        page.write("\nOne more line.\n")
    commit(clone)
    verdicts = []
    for flags in (["--time-budget", "15min"], ["--skip-untouched"]):
        cases, seconds = compare(clone, "HEAD^", "HEAD", *flags)
        verdicts.append(Counter(case["verdict"] for case in cases))
        print(f"{' '.join(flags)}: {dict(verdicts[-1])} in {seconds:.0f} s", flush=True)
        for case in cases:
            for text in filter(None, [case["reason"], *case["notes"]]):
                print(f"  {case['id']}: {text}", flush=True)
    return verdicts[0]["unchanged"] >= 30 and verdicts[0].keys() <= {"unchanged", "inconclusive"}


def perf(clone: Path) -> bool:
    seconds = {}
    for ref in (git(clone, "rev-parse", "HEAD").strip(), EARLIER):
        git(clone, "checkout", "--detach", ref)
        _python(clone, "compileall", "-q", "perfsuite")
        _python(clone, "pytest", "-m", "perf", "--perf-matrix", _for_warming(clone))
        start = time.monotonic()
        _python(clone, "pytest", "-m", "perf")
        seconds[ref] = time.monotonic() - start
        print(f"{ref[:7]}: {seconds[ref]:.0f} s", flush=True)
    now, earlier = seconds.values()
    print(f"it takes {now / earlier:.2f}x the earlier time")
    return now <= 0.4 * earlier


def _for_warming(clone: Path) -> str:
    """The same cases, with one launch each."""
    text = (clone / "perfsuite.toml").read_text()
    brief = '[defaults]\nlaunches = 1\nmax_warmup = "1ms"\n'
    (clone / "warming.toml").write_text(text.replace("[defaults]\n", brief))
    return "warming.toml"


def _python(clone: Path, *arguments: str) -> None:
    variables = {**os.environ, "PYTHONPATH": str(clone)}
    command = [sys.executable, "-m", *arguments]
    subprocess.run(command, cwd=clone, env=variables, check=True, stdout=subprocess.DEVNULL)


def main() -> int:
    trials = {"itself": itself, "perf": perf}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    trial = trials[parser.parse_args().trial]
    with tempfile.TemporaryDirectory() as folder:
        git(Path(folder), "clone", str(ROOT), "clone")
        return 0 if trial(Path(folder, "clone")) else 1


if __name__ == "__main__":
    raise SystemExit(main())
