"""One case on two sides: launches are added until it has a verdict."""

import contextlib
import math
import random
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median

from perfsuite.errors import CaseError, SetupError
from perfsuite.metrics import UNITS
from perfsuite.results.comparison import CaseComparison, Change, Verdict
from perfsuite.runner.compare.explain import explain
from perfsuite.runner.compare.side_by_side import DoesNotFitError, SideBySide, blaming
from perfsuite.runner.launch import Launch
from perfsuite.runner.measure import Readings, failure_status, measure_launch
from perfsuite.runner.subject import Subject
from perfsuite.verdict import cases
from perfsuite.verdict.intervals import FEWEST_LAUNCHES, paired
from perfsuite.verdict.judge import Plan, case_verdict, effective_threshold, is_decided, judge
from perfsuite.verdict.outputs import Limits, Outputs, first_difference, unchecked
from perfsuite.verdict.pairs import LaunchRatio

# Past this, the change is so near the threshold that more launches are unlikely to settle it.
MAX_LAUNCHES = 40

# A launch is sampled until its standard error is this share of the change to be told from none.
_PRECISION = 1 / 4


class Contest:
    def __init__(self, base: Subject | None, head: Subject, plan: Plan) -> None:
        """`base` is None for a case that only HEAD has. It may be another engine's."""
        self.case = case = head.case
        self.notes: list[str] = []
        self.launches = 0
        self._plan = plan
        self._base = Readings(base) if base else None
        self._head = Readings(head)
        self._chance = random.Random()
        self._why_apart = None if case.settings.alternate == "calls" else "as asked"
        if not all(side.case.engine.traits.is_called for side in (base or head, head)):
            self._why_apart = "as perfsuite does not make this engine's calls"
        self._log_ratios: dict[str, list[float]] = defaultdict(list)
        self._outputs: dict[Subject, list[Outputs]] = defaultdict(list)
        self._wrong: str | None = None
        self._seconds = 0.0

    @property
    def has_outcome(self) -> bool:
        """False until HEAD has run or failed, and the base with it if it can."""
        alone = self._base is None or self._base.error
        return bool(self._head.error or self.launches or (alone and self._head.samples))

    @property
    def finished(self) -> bool:
        if self._head.error or self._wrong or (self.launches and not self._changes()):
            return True
        if self._base is None or self._base.error:
            return bool(self._head.samples)
        if self.launches < FEWEST_LAUNCHES:
            return False
        return (
            self._seconds >= self.case.settings.compare_time
            or self.launches >= MAX_LAUNCHES
            or is_decided(self._changes().values(), self.launches, self._plan)
        )

    def advance(self) -> None:
        """Add one launch of each side that still runs."""
        start, waited = time.monotonic(), self._head.subject.lock.seconds_waited
        try:
            if self._base is None or self._base.error:
                with blaming(self._head):
                    measure_launch(self._head)
            else:
                self._launch_both(self._base)
        except CaseError:
            self._after_failure()
        finally:
            self._outputs.clear()
        if self.launches > 1:  # the first may have exported or installed
            waited = self._head.subject.lock.seconds_waited - waited
            self._seconds += time.monotonic() - start - waited

    def outcome(self) -> CaseComparison:
        reason: str | None
        if not self.has_outcome:
            reason = "the run ended before it was measured"
            return CaseComparison(**self.case.identity(), verdict="error", reason=reason)
        head = self._head.result()
        ran = self._base is not None and (self._base.samples or self._base.error)
        base = self._base.result() if self._base and ran else None
        changes = {} if cases.without_both(base, head) else self._changes()
        verdict: Verdict
        if self._wrong:
            verdict, reason = "wrong", self._wrong
        elif self._base and isinstance(self._base.error, SetupError):
            verdict, reason = "error", f"the base cannot be trusted: {self._base.error}"
        elif partial := cases.without_both(base, head):
            verdict, reason = partial
        elif not changes:
            verdict, reason = "error", "none of the gated metrics was measured on both sides"
        else:
            ended = (
                "the limit on launches came" if self.launches >= MAX_LAUNCHES else "time ran out"
            )
            verdict = case_verdict(changes.values())
            reason = cases.explain(changes, self.launches, ended=ended)
        notes = [*self.notes, *head.notes]
        builds = [side.details.get("builds") for side in (base, head) if side]
        if changes and all(builds) and builds[0] != builds[1]:
            notes.append("the sides run different TensorRT builds, so build variance is included")
        if base and changes:
            notes += [f"on the base: {note}" for note in base.notes if "the GPU" in note]
        if changes and self._why_apart:
            notes.append(f"launches alternated instead of calls, {self._why_apart}")
        if verdict in ("regressed", "improved") and self.launches < self._plan.launches_to_confirm:
            notes.append(
                "time ran out before enough launches to rule out a streak of slow processes"
            )
        return cases.conclude(
            base,
            head,
            verdict,
            reason,
            metrics=changes,
            launches=self.launches,
            duration=self._seconds or None,
            open=not self.finished,
            notes=notes,
        )

    def explained(self, traces: Path) -> CaseComparison:
        outcome = self.outcome()
        if self._base is None or outcome.verdict != "regressed":
            return outcome
        sides = self._base.subject, self._head.subject
        return explain(outcome, *sides, together=not self._why_apart, traces=traces)

    def _launch_both(self, base: Readings) -> None:
        same_engine = base.subject.case.engine == self.case.engine
        checks = same_engine and self.case.engine.traits.is_called and not self.launches
        inspect = self._keep_outputs if checks else None
        ratio = None
        if not self._why_apart:
            try:
                ratio = SideBySide(base, self._head, self._chance).run(self._precision(), inspect)
            except DoesNotFitError:
                self._why_apart = "as two copies do not fit in memory"
                return
        else:
            for side in self._chance.sample([base, self._head], 2):
                with blaming(side):
                    measure_launch(side, inspect)
        self._record(base, ratio)
        if inspect:
            self._check_outputs(base)

    def _after_failure(self) -> None:
        base, error = self._base, self._head.error
        if base is None:
            return
        if not self._why_apart and not isinstance(base.error, SetupError):
            # The other side may have held the memory or the device that this one needed.
            crowded = base.error or ("out of memory" in str(error) and self.launches)
            if crowded:
                base.error = self._head.error = None
                self._why_apart = "as a side failed while both were loaded"
                return
        if (
            error
            and failure_status(self.case, error) == "skipped"
            and not (base.samples or base.error)
        ):
            with contextlib.suppress(CaseError), blaming(base):
                measure_launch(base)  # if it runs there, the skip is an error

    def _precision(self) -> float:
        seen = abs(fmean(self._log_ratios["latency"])) if self.launches else 0
        return _PRECISION * max(math.log1p(self.case.settings.threshold), seen)

    def _record(self, base: Readings, ratio: LaunchRatio | None) -> None:
        before, after = _latest_figures(base), _latest_figures(self._head)
        if lost := [name for name in self.case.gated if name in before and name not in after]:
            with blaming(self._head):
                raise CaseError(f"HEAD did not measure {', '.join(lost)}")
        logs = {name: math.log(after[name] / before[name]) for name in before if name in after}
        if ratio:
            logs["latency"] = ratio.typical
            logs["throughput"] = math.log(self._head.items / base.items) - ratio.total
        for name, value in logs.items():
            self._log_ratios[name].append(value)
        self.launches += 1

    def _changes(self) -> dict[str, Change]:
        assert self._base is not None
        settings = self.case.settings
        changes = {}
        for name in filter(self._log_ratios.get, self.case.gated):
            unit, base = UNITS[name], median(self._base.samples[name][0])
            threshold = effective_threshold(
                settings.threshold, unit=unit, base=base, memory_floor=settings.memory_floor
            )
            estimate = paired(self._log_ratios[name])
            changes[name] = judge(estimate, unit=unit, threshold=threshold, plan=self._plan)
        return changes

    def _keep_outputs(self, launch: Launch) -> None:
        self._outputs[launch.subject].append(launch.outputs({}))

    def _check_outputs(self, base: Readings) -> None:
        tolerance = self.case.settings.tolerance
        limits = Limits(tolerance.rtol, tolerance.atol, self.case.repeatable)
        expected, actual = self._outputs[base.subject], self._outputs[self._head.subject]
        with base.subject.rig.lock.shared():
            differences = (
                first_difference(*pair, limits) for pair in zip(expected, actual, strict=True)
            )
            difference = next(filter(None, differences), None)
        if difference:
            hint = ". If it is random by design, set repeatable = false on the workload"
            self._wrong = difference + (hint if self.case.repeatable else "")
        if names := unchecked(actual[0]):
            self.notes.append(f"these outputs cannot be compared: {', '.join(names[:5])}")


def _latest_figures(side: Readings) -> dict[str, float]:
    """Of the metrics that every launch has given, and that can have a ratio."""
    complete = {name: each for name, each in side.samples.items() if len(each) == side.launches}
    return {name: figure for name, each in complete.items() if (figure := median(each[-1])) > 0}
