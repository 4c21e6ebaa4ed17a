"""The records from which every kind of report is made."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from perfsuite.errors import UsageError
from perfsuite.report.comparison import comparison_report
from perfsuite.report.history import history_report
from perfsuite.report.ranking import ranking_text
from perfsuite.report.terminal import run_report
from perfsuite.results.comparison import Comparison
from perfsuite.results.history import History
from perfsuite.results.ranking import RankedJob
from perfsuite.results.records import WORST_FIRST, CaseResult, Run


@dataclass(frozen=True)
class Content:
    comparison: Comparison | None = None
    runs: Sequence[Run] = field(default_factory=list)
    history: History | None = None

    @classmethod
    def of(
        cls, documents: Sequence[Run | Comparison | History], wanted: Callable[[str], bool]
    ) -> "Content":
        kept = [
            document.model_copy(
                update={
                    key: [each for each in getattr(document, key) if wanted(each.id)]
                    for key in (
                        ("changes", "curves", "trends")
                        if isinstance(document, History)
                        else ("cases",)
                    )
                }
            )
            for document in documents
        ]
        comparisons = [each for each in kept if isinstance(each, Comparison)]
        for number, found in enumerate(comparisons):
            jobs = [job for job in found.jobs if any(wanted(each.id) for each in job.candidates)]
            comparisons[number] = found.model_copy(update={"jobs": jobs})
        histories = [each for each in kept if isinstance(each, History)]
        if len(comparisons) > 1 or len(histories) > 1:
            raise UsageError("a report takes one comparison and one history. Merge shards first.")
        runs = [each for each in kept if isinstance(each, Run)]
        return cls(next(iter(comparisons), None), runs, next(iter(histories), None))

    @property
    def ranked(self) -> list[RankedJob]:
        return self.comparison.jobs if self.comparison else []

    @property
    def gated(self) -> Comparison | None:
        """Return the comparison, unless it is a ranking, whose verdicts gate nothing."""
        return None if self.ranked else self.comparison

    def results(self) -> list[CaseResult]:
        """List the runs' cases, worst first. Several records of one case are joined."""
        joined: dict[str, CaseResult] = {}
        for result in (case for run in self.runs for case in run.cases):
            earlier = joined.get(result.id)
            joined[result.id] = result.joined_with(earlier) if earlier else result
        return sorted(joined.values(), key=lambda result: WORST_FIRST.index(result.status))

    def unfinished(self) -> Iterator[str]:
        if any(not each.complete for each in filter(None, [self.comparison, *self.runs])):
            yield "the run did not finish, so cases may be missing"

    def text(self, *, width: int) -> str:
        parts = [
            comparison_report(self.gated, width=width) if self.gated else "",
            ranking_text(self.ranked, width=width),
            run_report(self.results(), width=width) if self.runs else "",
            history_report(self.history, width=width) if self.history else "",
            *(f"warning: {text}" for text in self.unfinished()),
        ]
        return "\n\n".join(filter(None, parts))
