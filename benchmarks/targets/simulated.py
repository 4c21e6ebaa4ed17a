"""How often unchanged code fails, by exit 1 or 4, in seeded runs through the shipped planner.

python benchmarks/targets/simulated.py [RUNS]
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.project import Project
from support.scripted import Bench
from support.whole_runs import whole_runs

SHORT_BUDGETS: list[dict[str, Any]] = [
    {"compare_time": 60},
    {"compare_time": 10},
    {"time_budget": 900},
    {"time_budget": 300},
]


def main(runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Project(Path(folder, "project")))
        for budget in [{}, *SHORT_BUDGETS]:
            found = whole_runs(bench, runs // 10 if budget else runs, **budget)
            codes = Counter(min(filter(None, each), default=0) for each, _ in found)
            print(f"unchanged, {budget or 'default budgets'}: exit codes {dict(codes)}", flush=True)
        for ratio in (1.02, 1.05, 1.1, 1.2):
            found = whole_runs(bench, runs // 3, ratio=ratio, with_modes=1, without_modes=0)
            ends = Counter(f"{verdicts[0]}, exit {codes[0]}" for codes, verdicts in found)
            print(f"{ratio - 1:.0%} slower, with modes: {dict(ends)}", flush=True)
        bench.host.close()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300)
