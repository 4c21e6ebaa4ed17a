"""Checks a case's outputs against its reference engine's."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from perfsuite.environments.side import SideSetup
from perfsuite.errors import CaseError, NotMeasuredError
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case
from perfsuite.matrix.tables import KnownFault
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.collected import Collected
from perfsuite.measuring.launching.launch import loaded
from perfsuite.measuring.launching.loader import Loader
from perfsuite.measuring.observations import Observations, failure_status
from perfsuite.measuring.pictures import failure_pictures
from perfsuite.results.records import CaseResult, MetricSamples, Status
from perfsuite.verdict.agreement import (
    METRICS,
    Agreement,
    agree,
    comparable,
    rounding_bound,
    within_bound,
)
from perfsuite.verdict.outputs import Limits, Outputs, varying_note
from perfsuite.verdict.quality import judge_outputs
from perfsuite.verdict.tokens import generated_text
from perfsuite.worker import outputs as requests

EXPECTED_FAILURE = "expected failure"


@dataclass(frozen=True)
class _Traced:
    observed: Observations
    trace: Collected
    checked: Collected  # the same, or for the reference a second call
    oracle: Outputs


class Checker:
    def __init__(self, side: SideSetup, host: Host) -> None:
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
                traced = self._trace_other(case, observed)
            observed = traced.observed
            agreement = self._judge(case, traced)
        except CaseError as error:
            status, reason, figures = failure_status(case, error), str(error), {}
        else:
            status, reason = _outcome(case, agreement, observed.description.versions)
            figures = agreement.figures
            observed.set_details(reference=case.reference.name)
        metrics = {k: MetricSamples.of(METRICS[k], [[value]]) for k, value in figures.items()}
        return observed.record(status, reason, metrics, time.monotonic() - start)

    def _trace_other(self, case: Case, observed: Observations) -> _Traced:
        """Where the reference does not run, what is wrong with the case itself comes first."""
        try:
            expected = self._other_reference(case).trace
        except CaseError:
            _trace(observed)
            raise
        return _trace(observed, expected)

    def _judge(self, case: Case, traced: _Traced) -> Agreement:
        if not comparable(traced.trace.first):
            # A test or a command need not have been written to give anything.
            kind = NotMeasuredError if case.workload.has_varying_outputs else CaseError
            raise kind("the call returns nothing that can be compared")
        is_reference = case.engine == case.reference
        reference = traced if is_reference else self._other_reference(case)
        with self._host.lock.shared():
            if reference.oracle:
                return _against_oracle(reference, traced, case.reference.name)
            agreement = _agreement(case, reference, traced)
        against = "its own first call" if is_reference else case.reference.name
        if agreement.problem:
            agreement.problem = f"against {against}: {agreement.problem}"
            actual = traced.checked.first
            for name, leaf in reference.trace.first.items():
                if leaf.get("image") and name in actual:
                    traced.observed.add_artifacts(
                        failure_pictures(leaf["array"], actual[name]["array"])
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
                self._reference = key, _trace(Observations(subject))
            except CaseError as error:
                self._reference = key, error
        found = self._reference[1]
        if isinstance(found, CaseError):
            raise found
        return found


def _trace(observed: Observations, expected: Collected | None = None) -> _Traced:
    """Without `expected`, it is the reference."""
    if not observed.case.engine.traits.gives_outputs:
        raise CaseError("it gives no outputs. Name another `reference`.")
    with loaded(Loader(observed)) as launch:
        checked = trace = Collected.of(launch, as_trace=True)
        oracle = {} if expected else launch.leaves(requests.Outputs.oracle)
        if not (expected or oracle):
            checked = Collected.of(launch, as_trace=True)
        checked.meet(expected or trace, launch)
        launch.describe()
    return _Traced(observed, trace, checked, oracle)


def _agreement(case: Case, reference: _Traced, traced: _Traced) -> Agreement:
    given, agreement = case.settings.tolerance, Agreement()
    limits = Limits(given.rtol, given.atol, case.repeatable, psnr=given.psnr, ssim=given.ssim)
    left_out: set[str] = set()
    if case.workload.has_varying_outputs and (
        left_out := reference.trace.varying(reference.checked, given)
    ):
        traced.observed.note(varying_note(left_out))
    # Exports keep only tensors, so what else a call returns is no difference.
    pairs = (
        each
        if generated_text(each.expected)
        else replace(each, expected=comparable(each.expected), actual=comparable(each.actual))
        for each in (pair.without(left_out) for pair in traced.checked.against(reference.trace))
    )
    try:
        judged = judge_outputs(
            pairs,
            given,
            lambda want, got: agree(want, got, limits, agreement).problem,
            repeatable=case.repeatable,
            scores=traced.checked.scores,
        )
    except ImportError as error:
        raise CaseError(f"{error}. Install perfsuite's 'diffusion' extra.") from error
    for note in judged.notes:
        traced.observed.note(note)
    return Agreement(judged.problem, agreement.figures | judged.figures)


def _against_oracle(reference: _Traced, traced: _Traced, name: str) -> Agreement:
    oracle = reference.oracle
    (ours,), (theirs,) = traced.trace.first.values(), reference.trace.first.values()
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
