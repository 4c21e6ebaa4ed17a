"""Checks a case's outputs against its reference engine's."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from perfsuite.environments.side import SideSetup
from perfsuite.errors import CaseError, NotMeasuredError
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case
from perfsuite.matrix.tables import KnownFault
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.collected import Collected
from perfsuite.measuring.following import ReferenceAnswers
from perfsuite.measuring.launching.launch import loaded
from perfsuite.measuring.launching.loader import Loader
from perfsuite.measuring.observations import Observations, failure_status
from perfsuite.measuring.pictures import failure_pictures
from perfsuite.results.names import FIRST_WRONG, SCORE
from perfsuite.results.records import CaseResult, MetricSamples, Status
from perfsuite.sdk.components import COMPLETIONS
from perfsuite.verdict.agreement import (
    METRICS,
    Agreement,
    agree,
    comparable,
    rounding_bound,
    within_bound,
)
from perfsuite.verdict.outputs import Limits, Outputs, varying_note
from perfsuite.verdict.quality import Judged, judge_outputs
from perfsuite.verdict.tokens import generated_text
from perfsuite.worker import outputs as requests

EXPECTED_FAILURE = "expected failure"
GIVES_NO_OUTPUTS = "this engine gives no outputs"
RETURNS_NOTHING = "the call returns nothing that can be compared"


@dataclass(frozen=True)
class _Traced:
    observed: Observations
    trace: Collected
    checked: Collected  # the same, or for the reference a second call
    oracle: Outputs
    prepared: Mapping[str, Any] | None

    def loader(self) -> Loader:
        return Loader(Observations(self.observed.subject, self.observed.refused), self.prepared)

    @cached_property
    def answers(self) -> ReferenceAnswers:
        return ReferenceAnswers(self.loader())


class Checker:
    def __init__(self, side: SideSetup, host: Host) -> None:
        self._side = side
        self._host = host
        # Only the latest one's, as traces are large and the cases of one workload come together.
        self._latest: object = None
        self._references: dict[frozenset[str], _Traced | CaseError] = {}

    def check(self, case: Case) -> CaseResult:
        """Whatever goes wrong with the case is in the result, not raised."""
        start = time.monotonic()
        observed = Observations(CaseOnSide(case, self._side, self._host))
        if not case.engine.traits.gives_outputs:
            return observed.record("skipped", GIVES_NO_OUTPUTS, {}, None)
        try:
            if case.is_reference:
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
            for score in traced.checked.scores.values():
                observed.set_details(**{SCORE: score.after})
        metrics = {k: MetricSamples.of(METRICS[k], [[value]]) for k, value in figures.items()}
        return observed.record(status, reason, metrics, time.monotonic() - start)

    def _trace_other(self, case: Case, observed: Observations) -> _Traced:
        """Where the reference does not run, what is wrong with the case itself comes first."""
        try:
            reference = self._other_reference(case)
        except CaseError:
            _trace(observed)
            raise
        observed.refused = _changing_the_prompt(reference.observed)
        traced = _trace(observed, reference.trace)
        if (
            case.settings.tolerance.score
            and (like := self._reference_like(case, traced)) is not reference
        ):
            return _trace(observed, like.trace)
        return traced

    def _judge(self, case: Case, traced: _Traced) -> Agreement:
        if not comparable(traced.trace.first):
            # A test or a command need not have been written to give anything.
            kind = NotMeasuredError if case.workload.has_varying_outputs else CaseError
            raise kind(RETURNS_NOTHING)
        is_reference = case.is_reference
        reference = traced if is_reference else self._reference_like(case, traced)
        with self._host.lock.shared():
            if reference.oracle:
                return _against_oracle(reference, traced, case.as_reference.configuration)
            judged = _judged(case, reference, traced)
        if judged.to_follow:
            judged.add_following(reference.answers.followed_by(traced.loader(), judged.to_follow))
        for note in judged.notes:
            traced.observed.note(note)
        agreement = Agreement(judged.problem, judged.figures)
        against = "its own first call" if is_reference else case.as_reference.configuration
        if agreement.problem:
            traced.observed.set_details(**{FIRST_WRONG: judged.first_wrong})
            agreement.problem = f"against {against}: {agreement.problem}"
            actual = traced.checked.first
            for name, leaf in reference.trace.first.items():
                if leaf.get("image") and name in actual:
                    traced.observed.add_artifacts(
                        failure_pictures(leaf["array"], actual[name]["array"])
                    )
        return agreement

    def _reference_like(self, case: Case, traced: _Traced) -> _Traced:
        """Give the reference's trace of the prompts that this engine has had."""
        reference, refused = self._other_reference(case), _changing_the_prompt(traced.observed)
        is_alike = refused == _changing_the_prompt(reference.observed)
        return reference if is_alike else self._other_reference(case, refused)

    def _other_reference(self, case: Case, refused: frozenset[str] = frozenset()) -> _Traced:
        try:
            return self._reference_of(case, refused)
        except CaseError as error:
            missing = failure_status(case.as_reference, error) == "skipped"
            kind = type(error) if missing else CaseError
            name = case.as_reference.configuration
            raise kind(f"its reference, {name}, does not run: {error}") from error

    def _reference_of(self, case: Case, refused: frozenset[str] = frozenset()) -> _Traced:
        reference = case.as_reference
        if (key := (reference.workload, reference.engine)) != self._latest:
            self._latest, self._references = key, {}
        if refused not in self._references:
            subject = CaseOnSide(reference, self._side, self._host)
            try:
                self._references[refused] = _trace(Observations(subject, refused))
            except CaseError as error:
                self._references[refused] = error
        found = self._references[refused]
        if isinstance(found, CaseError):
            raise found
        return found


def _trace(observed: Observations, expected: Collected | None = None) -> _Traced:
    """Without `expected`, it is the reference."""
    if not observed.case.engine.traits.gives_outputs:
        raise CaseError("it gives no outputs. Name another `reference`.")
    with loaded(loader := Loader(observed)) as launch:
        checked = trace = Collected.of(launch, as_trace=True)
        oracle = {} if expected else launch.leaves(requests.Outputs.oracle)
        if not (expected or oracle):
            checked = Collected.of(launch, as_trace=True)
        checked.score(expected or trace, launch)
        launch.describe()
    return _Traced(observed, trace, checked, oracle, loader.prepared)


def _changing_the_prompt(observed: Observations) -> frozenset[str]:
    return observed.refused & {COMPLETIONS}


def _judged(case: Case, reference: _Traced, traced: _Traced) -> Judged:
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
            precisions=[each.traits.precision for each in (case.reference, case.engine)],
        )
    except ImportError as error:
        raise CaseError(f"{error}. Install perfsuite's 'diffusion' extra.") from error
    return replace(judged, figures=agreement.figures | judged.figures)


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
