"""Holds the shortcuts that a case takes to what its plain launches show."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from perfsuite.base.units import BYTES, SECONDS, format_quantity
from perfsuite.measuring.observations import LaunchRecord, Observations
from perfsuite.results.names import EARLY_PEAK
from perfsuite.verdict.outputs import Limits, first_difference
from perfsuite.verdict.pairs import LaunchRatio

FORKS, SLICES = "forks", "slices"
Choice = frozenset[str]
PLAIN: Choice = frozenset()

# Where two shortcuts disagree together, each is then tried alone.
_BEST_FIRST = (frozenset({FORKS, SLICES}), frozenset({FORKS}), frozenset({SLICES}), PLAIN)
_LAUNCHES_TO_TELL = 3  # of each kind
# A side's own figures may be off by these shares. The machine's speed wanders between launches,
# and slices share its caches. The ratio of the sides, which is the verdict, is held far closer.
_TIME_FLOOR, _MEMORY_FLOOR = 0.15, 0.10
_CLEARLY = 2  # standard errors


@dataclass(frozen=True)
class _Launch:
    records: Sequence[LaunchRecord]  # of each side
    ratio: LaunchRatio | None  # of the sides' times, where they took turns

    @property
    def shortcuts(self) -> set[str]:
        return set().union(*(each.shortcuts for each in self.records))


class Shortcuts:
    """Says which shortcuts a case's next launch may take, and drops those that change its answer.

    The first launch is plain. The others are in doubt if they all lie to one side of the plain
    ones, by more than those scatter. Doubt is settled by up to two more plain launches, which
    count like any other. So a wrong doubt costs time, and never a verdict.
    """

    def __init__(self, sides: Sequence[Observations]) -> None:
        self._sides, self._case = sides, sides[-1].case
        self._choices = list(_BEST_FIRST)
        self._plain: list[_Launch] = []
        self._others: list[_Launch] = []
        self._why_dropped: dict[str, str] = {}
        self._is_proven = self._retries = False
        self._doubt: str | None = None

    @property
    def is_in_doubt(self) -> bool:
        """Say whether the launches so far must not be used without another look."""
        return self._doubt is not None

    @property
    def wants_glimpses(self) -> bool:
        return FORKS in self._choices[0] and not self._is_proven

    @property
    def notes(self) -> list[str]:
        dropped: dict[str, list[str]] = {}
        for name, why in self._why_dropped.items():
            if name not in self._choices[0]:
                dropped.setdefault(why, []).append(name)
        return [
            f"{' and '.join(names)} were dropped, with their samples, as {why}"
            for why, names in dropped.items()
        ]

    def next_choice(self, *, has_enough: bool) -> Choice:
        """Choose for the next launch. A case that `has_enough` launches only settles its doubt."""
        # Most doubts are chance, and pass with another launch that costs less than a plain one.
        looks_again = self.is_in_doubt and (has_enough or len(self._others) >= _LAUNCHES_TO_TELL)
        return PLAIN if looks_again or self._retries or not self._plain else self._choices[0]

    def add(self, ratio: LaunchRatio | None = None) -> None:
        """Take in each side's latest launch, and drop what it shows to be wrong from the sides."""
        launch = _Launch([side.latest for side in self._sides], ratio)
        (self._others if launch.shortcuts else self._plain).append(launch)
        self._retries = False
        self._doubt = None if self._is_proven else next(self._differences(), None)
        if self._doubt and len(self._plain) >= _LAUNCHES_TO_TELL:
            taken = set().union(*(each.shortcuts for each in self._others))
            self._choices = [each for each in self._choices if not each >= taken]
            self._drop(taken, self._doubt)
        elif not self._doubt and len(self._others) >= _LAUNCHES_TO_TELL:
            self._is_proven = True
            for record in (each for one in self._plain + self._others for each in one.records):
                record.glimpse = None

    def take_blame(self) -> bool:
        """If the latest launch took a shortcut and failed, drop that and have it tried plainly.

        A fault of the case's own then has as many plain launches to show in as it had at first.
        """
        taken = set().union(*(side.latest.shortcuts for side in self._sides))
        error = next((side.error for side in self._sides if side.error), None)
        if not (taken and error):
            return False
        self._choices = [each for each in self._choices if not each & taken]
        self._drop(taken, f"a launch failed with them: {str(error).splitlines()[0]}")
        self._retries = True
        for side in self._sides:
            side.drop([side.latest])
            side.forget_failure()
        return True

    def _drop(self, taken: set[str], why: str) -> None:
        for side in self._sides:
            side.drop([each for launch in self._others for each in launch.records])
        self._why_dropped |= dict.fromkeys(sorted(taken), why)
        self._others, self._doubt, self._is_proven = [], None, False

    def _differences(self) -> Iterator[str]:
        if not (self._plain and self._others):
            return
        settings, groups = self._case.settings, (self._plain, self._others)
        for index in range(len(self._sides)):
            records = [[launch.records[index] for launch in group] for group in groups]
            if self._outputs_differ(*records):
                yield "the outputs were not those of plain launches"
            times = [[each.typical_seconds for each in group] for group in records]
            if found := _apart(times, _TIME_FLOOR):
                yield _sentence("a call took", found, SECONDS)
            peaks = [list(map(_peak, group)) for group in records]
            if found := _apart(peaks, _MEMORY_FLOOR, settings.memory_floor):
                yield _sentence("the peak memory was", found, BYTES)
        if len(self._sides) > 1:
            timed = [[each.ratio for each in group if each.ratio] for group in groups]
            ratios = [[math.exp(each.typical) for each in group] for group in timed]
            found = _apart(ratios, settings.threshold / 2)
            if found and _is_beyond_noise(timed, settings.threshold / 2):
                yield _sentence("HEAD's time was", found)
            floor = max(settings.threshold, settings.memory_floor / _early_peak(self._plain[0]))
            ratios = [[_peak_ratio(each) for each in group] for group in groups]
            if found := _apart(ratios, floor / 2):
                yield _sentence("HEAD's memory was", found)

    def _outputs_differ(self, plain: list[LaunchRecord], others: list[LaunchRecord]) -> bool:
        tolerance = self._case.settings.tolerance
        limits = Limits(tolerance.rtol, tolerance.atol, self._case.repeatable)
        usual, seen = ([e.glimpse for e in group if e.glimpse] for group in (plain, others))
        if not (usual and seen) or any(first_difference(usual[0], e, limits) for e in usual[1:]):
            return False
        return all(first_difference(usual[0], each, limits) for each in seen)


def _apart(
    groups: Sequence[Sequence[float | None]], share: float, least: float = 0
) -> tuple[float, float] | None:
    """Give the nearest two figures, if two groups lie apart by more than the first scatters.

    They must also differ by more than `share`, and by more than the amount `least`.
    """
    usual, seen = (sorted(filter(None, group)) for group in groups)
    if not (usual and seen):
        return None
    factor = max(1 + share, usual[-1] / usual[0])
    if seen[0] > max(usual[-1] * factor, usual[-1] + least):
        return usual[-1], seen[0]
    return (usual[0], seen[-1]) if seen[-1] < min(usual[0] / factor, usual[0] - least) else None


def _is_beyond_noise(groups: Sequence[Sequence[LaunchRatio]], least: float) -> bool:
    """Say whether two groups' ratios differ by `least`, even allowing for the noise of calls.

    Plain launches are the noisier ones, and so few of them can agree by chance.
    """
    means = [fmean(each.typical for each in group) for group in groups]
    errors = [[each.typical_error for each in group] for group in groups]
    noise = math.hypot(*(e / len(group) for group in errors for e in group if math.isfinite(e)))
    return abs(means[0] - means[1]) > least + _CLEARLY * noise


def _sentence(start: str, figures: tuple[float, float], unit: str | None = None) -> str:
    plain, other = (format_quantity(n, unit) if unit else f"{n:.3f}x the base's" for n in figures)
    return f"{start} {other} with them, and {plain} in plain launches"


def _peak(record: LaunchRecord) -> float | None:
    return max(record.figures.get(EARLY_PEAK, ()), default=None)


def _early_peak(launch: _Launch) -> float:
    return _peak(launch.records[0]) or math.inf


def _peak_ratio(launch: _Launch) -> float:
    return (_peak(launch.records[-1]) or 0) / _early_peak(launch)
