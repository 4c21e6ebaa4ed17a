"""Pairs the cases of two runs, and judges each pair."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from perfsuite.comparing.request import Request
from perfsuite.matrix.case import Case
from perfsuite.matrix.pairing import Entry, pair
from perfsuite.matrix.tables import Settings
from perfsuite.matrix.waivers import naming, new_waivers
from perfsuite.results.comparison import CaseComparison
from perfsuite.results.records import CaseResult, MatrixFacts, Run, StoredWaiver
from perfsuite.verdict.cases import conclude, has_run
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.metric import Thresholds
from perfsuite.verdict.stored import compare_stored, gated_metrics, in_base_units

Pair = tuple[CaseResult | None, CaseResult | None]


class StoredCases:
    """Judges the cases of two runs that were measured apart, under one false-alarm rate."""

    def __init__(self, base: Run, head: Run, cases: Mapping[str, Case], request: Request) -> None:
        """Take both runs, and the `cases` of a side that was measured just now, if any."""
        self._base, self._head, self._cases, self._request = base, head, cases, request
        self._facts = [run.matrix or MatrixFacts() for run in (base, head)]
        self.tests: int | None = None  # among which `judge` has shared the false-alarm rate
        self._waivers = new_waivers(*(each.waivers for each in self._facts))

    def judge(self, wanted: Collection[str]) -> list[CaseComparison]:
        pairs = [each for each in self._pairs() if _named(each).id in wanted]
        gates = list(map(self._gate, pairs))
        self.tests = max(1, sum(map(len, gates)))
        budget = ErrorBudget(self.tests, self._request.false_alarm_rate, sequential=False)
        return [self._judge(each, gate, budget) for each, gate in zip(pairs, gates, strict=True)]

    def _pairs(self) -> list[Pair]:
        before, after = (
            {case.id: in_base_units(case) for case in run.cases} for run in (self._base, self._head)
        )
        # A fingerprint leaves names out, so it follows a rename.
        gone = {c.fingerprint: c for c in before.values() if c.fingerprint and c.id not in after}
        heirs = [_entry(case, gone.get(case.fingerprint or "", case)) for case in after.values()]
        heirs = [self._by_former_names(entry, before.values()) for entry in heirs]
        pairs = pair([_entry(case, case) for case in before.values()], heirs, lambda *_: False)
        taken = set(pairs.values())
        return [
            *((before.get(pairs.get(name, "")), case) for name, case in after.items()),
            *((case, None) for name, case in before.items() if name not in taken),
        ]

    def _by_former_names(self, entry: Entry, base: Collection[CaseResult]) -> Entry:
        case, names = self._cases.get(entry.id), {}
        for key in ("workload", "engine") if case else ():
            was = getattr(case, key).was
            if was and all(getattr(each, key) != getattr(entry, key) for each in base):
                names[key] = was
        return replace(entry, **names)

    def _gate(self, both: Pair) -> list[str]:
        base, head = both
        if not (base and head and has_run(base) and has_run(head)):
            return []
        case = self._cases.get(head.id) or self._cases.get(base.id)
        gate = gated_metrics(base, case.gated if case else self._request.also_gate)
        return [metric for metric in gate if case is None or metric in case.gated]

    def _judge(self, both: Pair, gate: list[str], budget: ErrorBudget) -> CaseComparison:
        name, waivers = _named(both).id, self._waivers_for(_named(both).id)
        runs = {"the base's": self._base, "HEAD's": self._head}
        for result, (whose, run), facts in zip(both, runs.items(), self._facts, strict=True):
            if result is None and not run.complete:
                return conclude(*both, "error", f"{whose} run ended before this case")
            if result is None and name in facts.cases:
                why = f"{whose} matrix has this case, and its run left it out. Select with -k."
                return conclude(*both, "error", why, waivers=waivers)
        settings = self._cases[name].settings if name in self._cases else Settings()
        heads = self._limits(both[1], Thresholds.of(settings))
        limits = self._limits(both[0], heads), heads
        return compare_stored(*both, gate=gate, limits=limits, budget=budget, waivers=waivers)

    def _limits(self, result: CaseResult | None, usual: Thresholds) -> Thresholds:
        limits = usual.as_stored_in(result)
        return replace(limits, threshold=self._request.threshold or limits.threshold)

    def _waivers_for(self, name: str) -> list[StoredWaiver]:
        base, head = (each.cases.get(name) for each in self._facts)
        return naming(self._waivers, [name, *(head or base or ())])


def _named(both: Pair) -> CaseResult:
    named = both[1] or both[0]
    assert named is not None
    return named


def _entry(case: CaseResult, names: CaseResult) -> Entry:
    return Entry(case.id, names.workload, names.engine, case.params, (case.fingerprint,))
