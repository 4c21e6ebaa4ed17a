"""A launcher without processes, under which the real scheduler, planner and judge run at once."""

import importlib
import itertools
import os
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from perfsuite import load_matrix
from perfsuite.base.tensors import portable_leaves
from perfsuite.comparing.deciding.outcome import outcome_of
from perfsuite.comparing.deciding.pair import CasePair, Terms
from perfsuite.comparing.deciding.scheduler import Scheduler
from perfsuite.environments.side import SideSetup
from perfsuite.errors import CaseError, SetupError
from perfsuite.host.host import Host
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.collected import Collected
from perfsuite.measuring.drivers.batched import Batched
from perfsuite.measuring.drivers.driver import Sampled
from perfsuite.measuring.drivers.sampling import Sampler
from perfsuite.measuring.launcher import Launched
from perfsuite.measuring.shortcuts import FORKS
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.worker.messages import Timing
from perfsuite.worker.server import Description

MIB = 2**20


@dataclass
class Process:
    """What one launch of one side does."""

    seconds: Callable[[int], float]  # of its nth call
    output: object = 1
    figures: dict = field(default_factory=dict)  # of the metrics that a probe would read
    has_cpu_times: bool = False
    looks_cached: bool = False


def steady(seconds, **more):
    return lambda _: Process(lambda n: seconds, **more)


class ScriptedLauncher:
    """`start` gives a side's Process for each launch, or raises a CaseError in its place.

    Its clock moves only by the calls, and by `load_seconds` for each launch. Of the shortcuts
    that a plan allows, it takes those that it `offers`, and `start` finds them in `side.latest`.
    """

    def __init__(
        self, start, *, load_seconds=0.5, server_seconds=0, fits_two=True, seed=0, offers=()
    ):
        self._offers = {*offers, *([FORKS] if server_seconds else ())}
        self._start, self._fits_two, self._chance = start, fits_two, random.Random(seed)
        self._load_seconds, self._server_seconds = load_seconds, server_seconds
        self._now = 0.0
        self.history = []  # of each launch: its sides, its plan, and what it gave

    def lines_run(self, side, files):
        return dict.fromkeys(files, ())

    def now(self):
        return self._now

    def launch(self, sides, plan):
        self.plan = plan
        launched = self._launch(sides, plan)
        self._now += launched.seconds
        self.history.append(SimpleNamespace(sides=sides, plan=plan, launched=launched))
        return launched

    def _launch(self, sides, plan):
        processes = []
        for side in sides:
            side.start_launch()
            side.latest.shortcuts |= plan.shortcuts & self._offers
        for side in sides:
            try:
                processes.append(self._start(side))
            except CaseError as error:
                side.fail(error)
                return Launched(self._load_seconds)
        if len(sides) > 1 and not self._fits_two:
            return Launched(self._load_seconds)
        timers = [partial(_timings, each, itertools.count(1)) for each in processes]
        first = [tuple(timer(1, 1)[0] for timer in timers)]
        driver, sampler = Batched(sides[-1].case), Sampler(timers, first, self._chance)
        sampler.skip_warm_up(calls=1)
        driver.sample([], sampler, plan.target)
        for index, (side, process) in enumerate(zip(sides, processes, strict=True)):
            timings = [each[index] for each in sampler.rounds]
            figures = driver.figures(SimpleNamespace(facts={"items": 1, "flops": None}), timings)
            read = {"peak_rss": 100 * MIB} | process.figures
            side.set_details(items_per_call=1)
            side.latest.cold_seconds = [first[0][index].wall]
            side.latest.looks_cached = process.looks_cached
            side.latest.glimpse = portable_leaves(process.output) if plan.takes_glimpses else None
            side.add_launch(figures | {k: [v] for k, v in read.items() if v is not None}, timings)
        sampled = Sampled(sampler.rounds, sampler.calls, sampler.seconds(sampler.rounds))
        outputs = {
            side: [Collected(portable_leaves(process.output))]
            for side, process in zip(sides, processes, strict=True)
            if plan.keeps_outputs
        }
        seconds = self._load_seconds + sampled.seconds + self._server_seconds * plan.starts_trial
        return Launched(seconds, sampled, self._load_seconds, self._server_seconds, outputs)


def _timings(process, numbers, _, count):
    seconds = (process.seconds(next(numbers)) for _ in range(count))
    return [Timing(each, each if process.has_cpu_times else None) for each in seconds]


class Bench:
    """Decides cases of a matrix whose sides are scripts, without a repository."""

    def __init__(self, project):
        self._project, self.host = project, Host()
        self._base, self._head = SideSetup(project.root), SideSetup(project.root)

    def cases(self, *names, settings="", block=""):
        self._project.factories("", *names, block=block, defaults=f"[defaults]\n{settings}\n")
        return load_matrix(self._project.root / "perfsuite.toml").cases

    def pair(self, case, **terms):
        base, head = (CaseOnSide(case, each, self.host) for each in (self._base, self._head))
        return CasePair(base, head, Terms(**terms))

    def is_head(self, side):
        return side.subject.setup is self._head

    def decide(
        self, base, head, *, settings="", block="", deadline=float("inf"), waivers=(), **launcher
    ):
        """Give one case's outcome. `base` and `head` each take the side and give a Process."""
        (case,) = self.cases("a", settings=settings, block=block)
        self.launcher = ScriptedLauncher(
            lambda side: (head if self.is_head(side) else base)(side), **launcher
        )
        scheduler = Scheduler(self.launcher, ErrorBudget(case.tests))
        (trials,) = scheduler.run([self.pair(case, waivers=waivers)], deadline)
        return outcome_of(trials)


def from_its_factory(side):
    """Run the side's own factory in this process, where its `time.sleep` only counts seconds."""
    setup, options, slept = side.subject.setup, side.case.workload.options, []
    if setup.failure:
        raise SetupError(setup.failure)
    variables = {**side.case.engine.options.get("env", {}), **setup.overrides.env}
    module, _, name = options["factory"].partition(":")
    before = set(sys.modules)
    with (
        mock.patch.dict(os.environ, {key: str(value) for key, value in variables.items()}),
        mock.patch.multiple(sys, path=[str(setup.root), *sys.path], dont_write_bytecode=True),
    ):
        try:
            importlib.invalidate_caches()
            found = importlib.import_module(module)
            found.time = SimpleNamespace(sleep=slept.append)
            call = getattr(found, name)(**options.get("params", {}))
        except CaseError:
            raise
        except Exception as error:
            raise CaseError(f"{type(error).__name__}: {error}") from None
        finally:
            files = {
                n: getattr(sys.modules[n], "__file__", None) for n in sys.modules.keys() - before
            }
            own = {n: Path(f) for n, f in files.items() if f and Path(f).is_relative_to(setup.root)}
            for each in own:
                del sys.modules[each]
    own_files = [str(path.relative_to(setup.root)) for path in own.values()]
    side.add_description(Description({}, {}, own_files))

    def seconds(_):
        slept.clear()
        call()
        return sum(slept)

    return Process(seconds, call(), {"load_time": 0.1})
