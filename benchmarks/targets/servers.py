"""Whether a shared fork server favours a side, apart from what each layout does.

HEAD has all the harmless edits. For each model, several servers each give several layouts, which
are timed as a comparison times them. The spread of their log ratios is then split between servers,
layouts and calls.
"""

import argparse
import math
import tempfile
from contextlib import closing
from functools import reduce
from pathlib import Path
from statistics import fmean, variance

from harmless import ALL_MODELS, EDITS, write_tree
from real_factories import download
from scipy.stats import f_oneway

from perfsuite import load_matrix
from perfsuite.environments.side import SideSetup
from perfsuite.host.host import Host
from perfsuite.measuring import shortcuts
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.drivers.driver import SamplingTarget
from perfsuite.measuring.launcher import LaunchPlan, WorkerLauncher
from perfsuite.measuring.observations import Observations
from perfsuite.verdict.pairs import launch_ratio
from perfsuite.verdict.stopping import AtLeast

LAYOUTS, PAIRS = 3, 6
SHORTCUTS = frozenset({shortcuts.FORKS, shortcuts.SLICES})
LAUNCHER = WorkerLauncher()


def layouts_of_one_server(sides: list[Observations]) -> list:
    target = SamplingTarget(AtLeast(PAIRS))
    runs = [LAUNCHER.launch(sides, LaunchPlan(target, n == 0, SHORTCUTS)) for n in range(LAYOUTS)]
    return [launch_ratio(each.sampled.rounds) for each in runs]


def report(name: str, groups: list[list]) -> None:
    logs = [[each.typical for each in group] for group in groups]
    of_calls = fmean(each.typical_error**2 for group in groups for each in group)
    within = fmean(map(variance, logs))
    between = variance(map(fmean, logs)) - within / LAYOUTS
    server, layout, calls = (math.sqrt(max(0, v)) for v in (between, within - of_calls, of_calls))
    spreads = f"server {server:.2%}  layout {layout:.2%}  calls {calls:.2%}"
    mean, chance = fmean(map(fmean, logs)), f_oneway(*logs).pvalue
    print(f"{name:14} {mean:+.2%}  {spreads}  p of no server effect {chance:.2f}")


def all_edits(source: str) -> str:
    return reduce(lambda text, edit: edit(text), EDITS.values(), source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", type=int, default=10)
    parser.add_argument("--models", nargs="+", choices=ALL_MODELS, default=ALL_MODELS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, closing(Host(Path(folder, "cache"))) as host:
        download()
        trees = []
        for name, edit in (("base", str), ("head", all_edits)):
            (root := Path(folder, name)).mkdir()
            write_tree(root, list(options.models), {"edits": edit})
            trees.append(SideSetup(root, checkout=root, working_tree=root))
        observed = {
            case.params["model"]: [Observations(CaseOnSide(case, tree, host)) for tree in trees]
            for case in load_matrix(root / "perfsuite.toml").cases
        }
        for sides in observed.values():
            # This launch learns the imports.
            LAUNCHER.launch(sides, LaunchPlan(SamplingTarget(AtLeast(1)), shortcuts=SHORTCUTS))
        groups = {name: [] for name in observed}
        for _ in range(options.servers):
            for name, sides in observed.items():
                groups[name].append(layouts_of_one_server(sides))
    for name, found in groups.items():
        report(name, found)


if __name__ == "__main__":
    main()
