"""Checks a case's outputs against its reference engine's."""

import dataclasses
import time
from collections.abc import Mapping
from dataclasses import dataclass

from perfsuite.environments.environment import Side
from perfsuite.errors import CaseError
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case
from perfsuite.matrix.tables import KnownFault
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launch import Launch
from perfsuite.measuring.observations import Observations, failure_status
from perfsuite.measuring.pictures import failure_pictures
from perfsuite.results.records import CaseResult, MetricSamples, Status
from perfsuite.verdict.agreement import (
    METRICS,
    Agreement,
    Tolerances,
    agree,
    comparable,
    rounding_bound,
    within_bound,
)
from perfsuite.verdict.outputs import Outputs
from perfsuite.verdict.tokens import Agrees, Text, generated_text, judge_text

EXPECTED_FAILURE = "expected failure"


@dataclass(frozen=True)
class _Traced:
    observed: Observations
    trace: Outputs
    again: Outputs  # a second call, for the reference alone
    oracle: Outputs
    agrees: Agrees | None  # where it had to follow the reference's tokens


class Checker:
    def __init__(self, side: Side, host: Host) -> None:
        self._side = side
        self._host = host
        # Only the latest, as traces are large and the cases of one workload come together.
        self._reference: tuple[object, _Traced | CaseError] | None = None

    def check(self, case: Case) -> CaseResult:
        """Whatever goes wrong with the case is in the result, not raised."""
        start = time.monotonic()
        observed = Observations(CaseOnSide(case, self._side, self._host))
        if not case.engine.traits.gives_outputs:
            return observed.record("skipped", "this engine gives no outputs", {}, None)
        try:
            if case.engine == case.reference:
                traced = self._reference_of(case)
            else:
                to_follow = case.workload.streams and self._other_reference(case).trace
                traced = _trace(observed, expected=generated_text(to_follow or {}))
            observed = traced.observed
            agreement = self._judge(case, traced)
        except CaseError as error:
            status, reason, figures = failure_status(case, error), str(error), {}
        else:
            status, reason = _outcome(case, agreement, observed.description["versions"])
            figures, observed.details["reference"] = agreement.figures, case.reference.name
        metrics = {k: MetricSamples.of(METRICS[k], [[value]]) for k, value in figures.items()}
        return observed.record(status, reason, metrics, time.monotonic() - start)

    def _judge(self, case: Case, traced: _Traced) -> Agreement:
        if not comparable(traced.trace):
            raise CaseError("the call returns nothing that can be compared")
        is_reference = case.engine == case.reference
        reference = traced if is_reference else self._other_reference(case)
        with self._host.lock.shared():
            if reference.oracle:
                return _against_oracle(reference, traced, case.reference.name)
            actual = traced.again if is_reference else traced.trace
            agreement = _agreement(case, reference.trace, actual, traced)
        against = "its own first call" if is_reference else case.reference.name
        if agreement.problem:
            agreement.problem = f"against {against}: {agreement.problem}"
            for name, leaf in reference.trace.items():
                if leaf.get("image") and name in actual:
                    traced.observed.artifacts |= failure_pictures(
                        leaf["array"], actual[name]["array"]
                    )
        return agreement

    def _other_reference(self, case: Case) -> _Traced:
        try:
            return self._reference_of(case)
        except CaseError as error:
            missing = failure_status(case.on(case.reference), error) == "skipped"
            kind = type(error) if missing else CaseError
            raise kind(f"its reference, {case.reference.name}, does not run: {error}") from error

    def _reference_of(self, case: Case) -> _Traced:
        key = (case.workload, case.reference)
        if self._reference is None or self._reference[0] != key:
            self._reference = None
            try:
                subject = CaseOnSide(case.on(case.reference), self._side, self._host)
                self._reference = key, _trace(Observations(subject), as_reference=True)
            except CaseError as error:
                self._reference = key, error
        found = self._reference[1]
        if isinstance(found, CaseError):
            raise found
        return found


def _trace(
    observed: Observations, *, as_reference: bool = False, expected: Text | None = None
) -> _Traced:
    if not observed.case.engine.traits.gives_outputs:
        raise CaseError("it gives no outputs. Name another `reference`.")
    with observed.subject.lock.shared(), Launch(observed) as launch:
        launch.await_load()
        trace = launch.trace()
        oracle = launch.oracle() if as_reference else {}
        again = launch.trace() if as_reference and not oracle else {}
        agrees = launch.follow(generated_text(trace) if again else expected, again or trace)
        launch.describe()
    return _Traced(observed, trace, again, oracle, agrees)


def _agreement(case: Case, expected: Outputs, actual: Outputs, traced: _Traced) -> Agreement:
    tolerance = case.settings.tolerance
    if (want := generated_text(expected)) and (got := generated_text(actual)):
        found = judge_text(want, got, traced.agrees, tolerance.top1)
        if found.note:
            traced.observed.note(found.note)
        figures = {} if found.top1 is None else {"top1": found.top1}
        return Agreement(found.problem if case.repeatable else None, figures)
    try:
        limits = Tolerances(**dataclasses.asdict(tolerance), repeatable=case.repeatable)
        return agree(expected, actual, limits)
    except ImportError as error:
        raise CaseError(f"{error}. Install perfsuite's 'diffusion' extra.") from error


def _against_oracle(reference: _Traced, traced: _Traced, name: str) -> Agreement:
    oracle = reference.oracle
    (ours,), (theirs,) = traced.trace.values(), reference.trace.values()
    bound = rounding_bound(oracle, ours)
    agreement = within_bound(oracle["output"]["array"], ours["array"], bound)
    if agreement.problem:
        agreement.problem = f"against float64: {agreement.problem}"
        return agreement
    both = bound + rounding_bound(oracle, theirs)
    if problem := within_bound(theirs["array"], ours["array"], both).problem:
        agreement.problem = f"against {name}: {problem}"
    return agreement


def _outcome(case: Case, agreement: Agreement, versions: Mapping[str, str]) -> tuple[Status, str]:
    fault = next((each for each in case.known_faults if _applies(each, versions)), None)
    if fault is None:
        return ("failed", agreement.problem) if agreement.problem else ("ok", "")
    if agreement.problem:
        return "skipped", f"{EXPECTED_FAILURE}: {fault.reason} ({agreement.problem})"
    return "failed", f"it passes, so take it out of known_faults: {fault.reason}"


def _applies(fault: KnownFault, versions: Mapping[str, str]) -> bool:
    from packaging.requirements import Requirement

    if fault.library is None:
        return True
    wanted = Requirement(fault.library)
    version = versions.get(wanted.name.replace("-", "_"))
    try:
        return version is not None and wanted.specifier.contains(version, prereleases=True)
    except ValueError:
        return False  # a development build's version need not be a number
