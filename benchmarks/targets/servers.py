"""Whether a fork server has a speed of its own, apart from each fork's.

For each model, pairs of servers each give several pairs of forks, which are timed as a comparison
times them. The spread of their log ratios is then split between servers, forks and calls.
"""

import argparse
import math
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import fmean, variance

from real_models import build_repository
from scipy.stats import f_oneway

from perfsuite import load_matrix
from perfsuite.environments.side import Overrides, SideSetup
from perfsuite.host.host import Host
from perfsuite.measuring import shortcuts
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.drivers.driver import SamplingTarget
from perfsuite.measuring.launcher import LaunchPlan, WorkerLauncher
from perfsuite.measuring.observations import Observations
from perfsuite.verdict.pairs import launch_ratio
from perfsuite.verdict.stopping import AtLeast

FORKS, PAIRS = 3, 6
SHORTCUTS = frozenset({shortcuts.FORKS, shortcuts.SLICES})
LAUNCHER = WorkerLauncher()


def forks_of_two_servers(sides: list[Observations]) -> list:
    target = SamplingTarget(AtLeast(PAIRS))
    runs = [LAUNCHER.launch(sides, LaunchPlan(target, n == 0, SHORTCUTS)) for n in range(FORKS)]
    return [launch_ratio(each.sampled.rounds) for each in runs]


def report(name: str, groups: list[list]) -> None:
    logs = [[each.typical for each in group] for group in groups]
    of_calls = fmean(each.typical_error**2 for group in groups for each in group)
    within = fmean(map(variance, logs))
    between = variance(map(fmean, logs)) - within / FORKS
    # Each ratio has two processes in it.
    server, fork = (100 * math.sqrt(max(0, v) / 2) for v in (between, within - of_calls))
    chance = f_oneway(*logs).pvalue
    print(f"{name:18} server {server:.2f}%  fork {fork:.2f}%  p of no server effect {chance:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs-of-servers", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, closing(Host(Path(folder, "cache"))) as host:
        root = Path(folder, "repository")
        build_repository(root, 1, ("same",))
        trees = [SideSetup(root, overrides=Overrides(env={"SIDE": name})) for name in "ab"]
        observed = {
            case.workload.name: [Observations(CaseOnSide(case, tree, host)) for tree in trees]
            for case in load_matrix(root / "perfsuite.toml").cases
        }
        for sides in observed.values():
            # This launch learns the imports.
            LAUNCHER.launch(sides, LaunchPlan(SamplingTarget(AtLeast(1)), shortcuts=SHORTCUTS))
        groups = {name: [] for name in observed}
        for _ in range(options.pairs_of_servers):
            for name, sides in observed.items():
                groups[name].append(forks_of_two_servers(sides))
    for name, found in groups.items():
        report(name, found)


if __name__ == "__main__":
    main()
