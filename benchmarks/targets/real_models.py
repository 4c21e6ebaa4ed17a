"""The time to a verdict on real models, beside `asv continuous`.

Four models, each once unchanged and once 4% slower. It downloads them the first time.
Run nothing beside it. It exits 1 if a target is missed.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

import rivals
from gate import commit, compare, git
from real_factories import MODELS, download

SLOWDOWN, FINE_SLOWDOWN = 0.04, 0.01
MOST_OF_ASVS_TIME = {1: 0.5, 2: 0.9}  # by threads

_ASV_BENCHMARK = """
import os, sys

class Suite:
    params = [{names}]

    def setup(self, name):
        sys.path.insert(0, os.environ["CHECKOUT"])
        from real_factories import make

        kind, _, model = name.partition("_")
        self.call = make(model, {threads}, kind == "slow")
        self.call()

    def time_call(self, name):
        self.call()
"""


def build_repository(root: Path, threads: int, slowdown: float) -> list[str]:
    """Write two cases of each model. The branch `change` slows those of the kind `slow`."""
    download()
    root.mkdir()
    shutil.copy(Path(__file__).with_name("real_factories.py"), root)
    names = {f"{kind}_{model}": (kind, model) for model in MODELS for kind in ("same", "slow")}
    tables = "".join(
        f'[workloads.{name}]\nkind = "python"\nfactory = "real_factories:make"\nparams = '
        f'{{ model = "{model}", threads = {threads}, slow = {str(kind == "slow").lower()} }}\n'
        for name, (kind, model) in names.items()
    )
    (root / "perfsuite.toml").write_text(
        f'defaults.threads = {threads}\nengines.plain.kind = "python"\n{tables}'
        f'[[matrix]]\nworkload = {list(names)}\nengine = "plain"\n'
    )
    git(root, "init")
    for branch, share in (("main", 0), ("change", slowdown)):
        git(root, "checkout", "-b", branch)
        (root / "slowdown.txt").write_text(str(share))
        commit(root)
    return list(names)


def right_verdicts(repository: Path, *flags: str) -> tuple[int, float]:
    """Count perfsuite's right verdicts, and its seconds."""
    cases, seconds = compare(repository, "main", "change", *flags)
    right = 0
    for case in cases:
        right += case["verdict"] == ("regressed" if "slow_" in case["id"] else "unchanged")
        change = case["metrics"]["latency"]["ratio"] - 1
        sizes = f"{case['launches']:2} launches, {case['calls']:4} calls"
        print(f"{case['workload']:18} {case['verdict']:12} {change:+.2%}  {sizes}", flush=True)
    print(f"perfsuite: {right} of {len(cases)} right in {seconds:.0f} s", flush=True)
    return right, seconds


def fine(repository: Path, threads: int) -> bool:
    names = build_repository(repository, threads, FINE_SLOWDOWN)
    right, _ = right_verdicts(repository, "--threshold", "0.5%", "--time-budget", "10min")
    return right == len(names)


def contest(repository: Path, threads: int) -> bool:
    names = build_repository(repository, threads, SLOWDOWN)
    right, seconds = right_verdicts(repository)
    os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
    start = time.monotonic()
    benchmark = _ASV_BENCHMARK.format(names=names, threads=threads)
    findings = rivals.asv_continuous(repository, names, benchmark)
    asv_seconds = time.monotonic() - start
    asv_right = sum(f.slower == ("slow_" in name) and not f.faster for name, f in findings.items())
    print(f"asv: {asv_right} of {len(names)} right in {asv_seconds:.0f} s")
    print(f"perfsuite took {seconds / asv_seconds:.2f}x asv's time")
    return right == len(names) and seconds <= MOST_OF_ASVS_TIME[threads] * asv_seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, choices=MOST_OF_ASVS_TIME, default=1)
    parser.add_argument("--fine", action="store_true", help="instead, 1%% slower at 0.5%%")
    options = parser.parse_args()
    trial = fine if options.fine else contest
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
        os.environ["HOME"] = folder  # asv keeps its machine file there
        return 0 if trial(Path(folder, "repository"), options.threads) else 1


if __name__ == "__main__":
    raise SystemExit(main())
