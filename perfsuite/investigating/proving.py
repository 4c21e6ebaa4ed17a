"""Proves which changes carry a regression, with the paired measurement that found it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from perfsuite.base.log import log
from perfsuite.comparing.deciding.pair import CasePair, Terms
from perfsuite.comparing.deciding.planner import Company
from perfsuite.comparing.deciding.trials import CaseTrials
from perfsuite.environments.environment import interpreter_of
from perfsuite.environments.pins.pin import Pin
from perfsuite.environments.pip import Pip
from perfsuite.investigating.taking_back import PACKAGE, OneChange, TakingBack
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launcher import Launcher
from perfsuite.results.comparison import CaseComparison, Proof
from perfsuite.verdict.intervals import FEWEST_LAUNCHES, paired
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.narrowing import Narrowing, OutOfTimeError

_TIMES_COMPARE_TIME = 2  # A proof may take this many times a case's `compare_time`.
_MOST_TRIALS = 12  # of one measurement
_CLEAR = 0.2  # of the regression. A measurement ends once its margin is within this.
_TAIL = 0.1
_HALF = 0.5


class Prover:
    """Compares HEAD with variants of itself that lack some changes, on the worst metric alone."""

    def __init__(
        self, outcome: CaseComparison, base: CaseOnSide, head: CaseOnSide, launcher: Launcher
    ) -> None:
        self._base, self._launcher = base, launcher
        worse = [name for name, each in outcome.metrics.items() if each.verdict == "regressed"]
        explained = [each.metric for each in outcome.causes if each.metric in worse]
        self._metric = (explained or worse)[0]
        change = outcome.metrics[self._metric]
        self._whole = math.log(change.ratio)
        # Half the step tells its two levels apart soonest.
        settings = replace(head.case.settings, gate=[self._metric], threshold=change.worsening / 2)
        self._case = replace(head.case, settings=settings, budget={}, judged_by_base=frozenset())
        self._head = self._measured(head)
        self._start = launcher.now()
        self._deadline = self._start + _TIMES_COMPARE_TIME * settings.compare_time

    def prove(self, variants: TakingBack) -> tuple[list[str], Proof] | None:
        """Give the suspects that are proven, or None if no part of the changes can be."""

        def effect_of(changes: Sequence[OneChange]) -> float | None:
            self._require_time()
            effect = self._effect(variants.without(changes))
            said = "does not run" if effect is None else f"loses {effect:.0%} of its regression"
            log.info(f"without {len(changes)} of {len(variants.changes)} changes, HEAD {said}")
            return effect

        search = Narrowing(effect_of)
        found = search.narrow(variants.changes)
        # The search has picked the luckiest of its figures, so the share comes from new trials.
        share = (
            self._effect(variants.without(found)) if len(found) < len(variants.changes) else None
        )
        if share is None or share < _HALF:
            return None
        suspects = [each.words for each in found]
        if len(found) == 1 and found[0].kind == PACKAGE:
            suspects[0] += self._first_slow_release(found[0].name, variants.without(()))
        return suspects, Proof(
            metric=self._metric,
            share=min(1, share),
            changes=len(variants.changes),
            seconds=self._launcher.now() - self._start,
            is_smallest=search.is_smallest,
        )

    def _first_slow_release(self, name: str, head: CaseOnSide) -> str:
        releases = self._releases(name)
        good, bad, broken = 0, len(releases) - 1, set()
        while untried := [index for index in range(good + 1, bad) if index not in broken]:
            if self._launcher.now() > self._deadline:
                break
            index = min(untried, key=lambda each: abs(2 * each - good - bad))
            overrides = replace(head.setup.overrides, requires=[f"{name}=={releases[index]}"])
            log.info(f"trying {name} {releases[index]}")
            effect = self._effect(replace(head, setup=replace(head.setup, overrides=overrides)))
            if effect is None:
                broken.add(index)
            else:
                good, bad = (index, bad) if effect > _HALF else (good, index)
        if len(releases) < 3:
            return ""
        if bad - good == 1:
            return f"; its first slow release is {releases[bad]}"
        return f"; its first slow release is after {releases[good]}, and at most {releases[bad]}"

    def _releases(self, name: str) -> list[str]:
        """List those from the base's to HEAD's, as far as the project's index has them."""
        environment, host = self._head.environment(), self._head.host
        sides = [interpreter_of(each.environment(), host) for each in (self._base, self._head)]
        try:
            old, new = (Version(each.packages[name].version) for each in sides)
            timeout = self._case.settings.timeout
            pip = Pip(sides[1], host.new_folder(), environment.root, environment.variables, timeout)
            with pip.working():
                offered = {Version(each) for each in pip.versions_of(Pin(name))}
        except (KeyError, InvalidVersion):
            return []
        between = sorted(
            (v for v in offered if min(old, new) < v < max(old, new)), reverse=old > new
        )
        return list(map(str, [old, *between, new]))

    def _effect(self, variant: CaseOnSide) -> float | None:
        """Give the share of the regression by which HEAD is worse than the variant."""
        pair = CasePair(self._measured(variant), self._head, Terms(checks_outputs=False))
        trials = CaseTrials(pair, self._launcher, ErrorBudget(1))
        for _ in range(_MOST_TRIALS):
            trials.add(Company())
            if trials.head.error or not trials.base_runs:
                return None
            change = trials.evidence.changes.get(self._metric)
            logs = (change and change.log_ratios) or []
            is_clear = len(logs) >= FEWEST_LAUNCHES and paired(logs).margin(_TAIL) < _CLEAR * abs(
                self._whole
            )
            if logs and (is_clear or self._launcher.now() > self._deadline):
                break
        return math.log(change.ratio) / self._whole if change else None

    def _measured(self, side: CaseOnSide) -> CaseOnSide:
        return replace(
            side, case=replace(self._case, workload=side.case.workload, engine=side.case.engine)
        )

    def _require_time(self) -> None:
        if self._launcher.now() > self._deadline:
            raise OutOfTimeError


def with_proof(outcome: CaseComparison, variants: TakingBack, prover: Prover) -> CaseComparison:
    """Put the changes that are proven in the place of the suspects, where there are several."""
    if len(variants.changes) < 2 or outcome.explanation is None:
        return outcome
    if (proven := prover.prove(variants)) is None:
        note = f"not proven: no part of its {len(variants.changes)} changes was seen to carry it"
        return outcome.model_copy(update={"notes": [*outcome.notes, note]})
    explanation = outcome.explanation.model_copy(update={"suspects": proven[0], "proof": proven[1]})
    return outcome.model_copy(update={"explanation": explanation})
