"""Launches a case on one side or two. Whatever decides reaches workers only through this."""

import random
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

from perfsuite.errors import CaseError, NotMeasuredError
from perfsuite.host.machine import times_throttled
from perfsuite.measuring.case_on_side import CaseOnSide, locks_of
from perfsuite.measuring.collected import Collected
from perfsuite.measuring.drivers.choice import driver_for
from perfsuite.measuring.drivers.driver import Driver, Driving, Sampled, SamplingTarget
from perfsuite.measuring.following import ReferenceAnswers
from perfsuite.measuring.launching.forks.rotation import Rotation
from perfsuite.measuring.launching.group_loading import DoesNotFitError, GroupLoading
from perfsuite.measuring.launching.launch import Launch, loaded, on_each
from perfsuite.measuring.launching.loader import Loader, Loading
from perfsuite.measuring.observations import Observations
from perfsuite.measuring.shortcuts import FORKS, PLAIN, SLICES, Choice, Shortcuts
from perfsuite.results.records import CaseResult
from perfsuite.verdict.following import Following, TextLimits
from perfsuite.worker.server import Server


@dataclass(frozen=True)
class LaunchPlan:
    target: SamplingTarget | None = None  # Without one, a side is timed as its settings say.
    starts_trial: bool = True  # Otherwise it has the fork servers of the launch before it.
    shortcuts: Choice = PLAIN  # that it may take
    loads_alone: bool = False
    takes_glimpses: bool = False
    keeps_outputs: bool = False
    expected: Sequence[Collected] = ()  # the base's outputs, for a HEAD that is launched alone
    times_stages: bool = False


@dataclass(frozen=True)
class Launched:
    """What a launch gave. Its figures, or its failure, are in each side's observations."""

    seconds: float  # of the whole launch, less any wait for a lock
    sampled: Sampled | None = None  # None if a side failed, or if two copies did not fit
    overhead: float = 0  # the seconds that were spent on neither timings nor fork servers
    seconds_of_servers: float = 0  # that another trial would spend on fork servers
    outputs: Mapping[Observations, Sequence[Collected]] = field(default_factory=dict)
    why_no_outputs: Mapping[Observations, str] = field(default_factory=dict)


class Launcher(Protocol):
    """The seam between deciding and measuring. Tests put a scripted one in its place."""

    def launch(self, sides: Sequence[Observations], plan: LaunchPlan) -> Launched:
        """Load the sides together, time them in turns, and add the figures to each.

        The last side's case has the settings. Nothing that is wrong with a case is raised.
        """

    def follow(self, base: Observations, head: Observations, limits: TextLimits) -> Following:
        """Have HEAD follow the base's generated text, or raise CaseError."""

    def now(self) -> float:
        """Read the clock, in seconds, by which a time budget is spent."""


def measure(subject: CaseOnSide) -> CaseResult:
    """Measure one case by itself. Whatever goes wrong with it is in the result."""
    start, side, launcher = time.monotonic(), Observations(subject), WorkerLauncher()
    shortcuts, wanted = Shortcuts([side]), subject.case.settings.launches
    while not side.error and (side.launches < wanted or shortcuts.is_in_doubt):
        plan = LaunchPlan(
            shortcuts=shortcuts.next_choice(has_enough=side.launches >= wanted),
            takes_glimpses=shortcuts.wants_glimpses and wanted > 1,
            times_stages=True,
        )
        launcher.launch([side], plan)
        if not (shortcuts.take_blame() or side.error):
            shortcuts.add()
    side.drop(sorted(side.records, key=lambda each: len(each.shortcuts))[wanted:])
    for text in () if side.error else shortcuts.notes:
        side.note(text)
    return side.result(time.monotonic() - start)


class WorkerLauncher:
    """Launches real workers, and keeps what one launch of a case passes on to the next."""

    def __init__(self) -> None:
        self._loaders: dict[Observations, Loader] = {}
        self._groups: dict[tuple[Observations, ...], LaunchGroup] = {}

    def launch(self, sides: Sequence[Observations], plan: LaunchPlan) -> Launched:
        if (key := tuple(sides)) not in self._groups:
            self._groups[key] = LaunchGroup(list(map(self.loader, sides)))
        return self._groups[key].run(plan)

    def lines_run(self, side: Observations, files: Sequence[str]) -> Mapping[str, list[int]]:
        """Load and call a side once more, untimed, and list the lines of `files` that this runs."""
        with loaded(self._apart(side, followed_files=files)) as launch, launch.awake():
            launch.call_each_input()
            return launch.worker.ask(Server.lines_run)

    def follow(self, base: Observations, head: Observations, limits: TextLimits) -> Following:
        return ReferenceAnswers(self._apart(base)).followed_by(self._apart(head), limits)

    def _apart(self, side: Observations, **changes: Any) -> Loader:
        """Load a side so that nothing of it is recorded."""
        unrecorded = Observations(replace(side.subject, **changes), side.refused)
        return Loader(unrecorded, self.loader(side).prepared)

    def loader(self, side: Observations) -> Loader:
        if side not in self._loaders:
            self._loaders[side] = Loader(side)
        return self._loaders[side]

    def now(self) -> float:
        return time.monotonic()


class LaunchGroup:
    """The sides that are loaded together, and the driver that the first launch picks for all."""

    def __init__(self, loaders: Sequence[Loader]) -> None:
        self._loaders = loaders
        self._sides = [loader.side for loader in loaders]
        self._lock = locks_of([side.subject for side in self._sides])
        self._driver: Driver | None = None
        self._rotation = Rotation()

    def run(self, plan: LaunchPlan) -> Launched:
        start = self._clock()
        for side in self._sides:
            side.start_launch()
        if plan.starts_trial:
            self._rotation.start_trial()
        try:
            launched = self._run(plan, start)
        except DoesNotFitError:
            launched = Launched(0)
        except CaseError as error:
            if not any(side.error is error for side in self._sides):
                self._sides[-1].fail(error)
            launched = Launched(0)
        return replace(launched, seconds=self._clock() - start)

    def _run(self, plan: LaunchPlan, start: float) -> Launched:
        kept = _KeptOutputs(plan)
        how = Loading(
            may_fork=FORKS in plan.shortcuts,
            is_timed=True,
            is_alone=plan.loads_alone,
            lease=self._rotation.lease,
            layout=random.SystemRandom().getrandbits(32) if len(self._sides) > 1 else None,
        )
        with ExitStack() as stack:
            launches = GroupLoading(self._loaders, self._lock, stack, how).load()
            with self._lock.exclusive(), stack.pop_all():
                driver = self._driver = self._driver or driver_for(launches)
                keep, may_slice = partial(kept.add, launches), SLICES in plan.shortcuts
                driving = Driving(plan.target, keep, may_slice, plan.times_stages)
                throttled = times_throttled()
                sampled = driver.drive(launches, driving)
                if times_throttled() > throttled:
                    self._sides[-1].note("a CPU quota held its calls back while they were timed")
                figures = on_each(launches, Launch.finish)
                on_each(launches, Launch.start_closing)
        for index, launch in enumerate(launches):
            timings = [each[index] for each in sampled.rounds]
            launch.side.add_launch(driver.figures(launch, timings) | figures[index], timings)
        waited = max(each.started.seconds_waited for each in launches)
        overhead = max(0, self._clock() - start - sampled.seconds - waited)
        servers = max(each.started.seconds_of_servers for each in launches)
        if len(launches) > 1 and all(each.has_forked for each in self._loaders):
            servers = self._rotation.add(overhead + sampled.seconds, servers)
        return Launched(0, sampled, overhead, servers, kept.outputs, kept.why_none)

    def _clock(self) -> float:
        return time.monotonic() - self._lock.seconds_waited


class _KeptOutputs:
    def __init__(self, plan: LaunchPlan) -> None:
        self._plan, self._lacks_glimpses = plan, plan.takes_glimpses
        self.outputs: dict[Observations, list[Collected]] = {}
        self.why_none: dict[Observations, str] = {}

    def add(self, launches: Sequence[Launch]) -> None:
        """Keep the outputs, the base's first, as HEAD's worker may score them."""
        if self._lacks_glimpses and launches[-1].side.case.engine.traits.is_called:
            self._lacks_glimpses = False
            on_each(launches, Launch.take_glimpse)
        expected = self._plan.expected
        for launch in launches if self._plan.keeps_outputs else ():
            kept = self.outputs.setdefault(launch.side, [])
            with launch.awake():
                try:
                    kept.append(Collected.of(launch))
                except NotMeasuredError as error:
                    if launch.side.case.engine.traits.is_called:
                        raise
                    self.why_none[launch.side] = str(error)
                if 0 < len(kept) <= len(expected):
                    kept[-1].score(expected[len(kept) - 1], launch)
            expected = kept
