"""A ranking as tables and sentences: each job's candidates, its winner, and the lines to paste."""

from collections import defaultdict
from collections.abc import Sequence

from perfsuite.base.text import printable
from perfsuite.base.units import format_quantity
from perfsuite.report import markdown
from perfsuite.report.terminal import STREAM_TITLES, render_table
from perfsuite.results.ranking import Candidate, RankedJob

Table = tuple[list[str], list[list[str]]]

_LONGEST_BLOCK = 20_000  # bytes


def ranking_text(jobs: Sequence[RankedJob], *, width: int) -> str:
    parts = [render_table(*each, width=width, text_columns=3, lead=2) for each in tables(jobs)]
    parts.append("\n".join(line for job in jobs for line in job_remarks(job)))
    parts += [text for job in jobs for text in (conclusion(job), job.block or "")]
    return printable("\n\n".join(filter(None, parts)))


def ranking_markdown(jobs: Sequence[RankedJob]) -> str:
    parts = [markdown.table(*each) for each in tables(jobs)]
    parts.append("\n".join(f"- {markdown.escape(e)}" for job in jobs for e in job_remarks(job)))
    for job in jobs:
        block = markdown.code(job.block, _LONGEST_BLOCK) if job.block else ""
        parts += [markdown.escape(conclusion(job)), block]
    return "\n\n".join(filter(None, parts)) + "\n"


def tables(jobs: Sequence[RankedJob]) -> list[Table]:
    """Put the jobs that have the same columns into one table."""
    by_header: dict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for job in jobs:
        header, rows = job_table(job)
        by_header[("job", *header)] += [[job.name * (not n), *row] for n, row in enumerate(rows)]
    return [(list(header), rows) for header, rows in by_header.items()]


def job_table(job: RankedJob) -> Table:
    titles = STREAM_TITLES | {job.memory: "memory" if job.memory != job.metric else job.metric}
    header = ["candidate", "standing", *(titles.get(name, name) for name in job.units), "ratio"]
    return header, [
        [each.name, each.standing, *(_figure(job, each, name) for name in job.units), _ratio(each)]
        for each in job.candidates
    ]


def job_remarks(job: RankedJob) -> list[str]:
    """Give each reason and note once, with the candidates that have it."""
    ids: dict[str, list[str]] = defaultdict(list)
    for each in job.candidates:
        for text in filter(None, [each.reason, *each.notes]):
            ids[text].append(each.id)
    return [
        f"{first}{f' and {len(more)} more' * bool(more)}: {text}"
        for text, (first, *more) in ids.items()
    ]


def conclusion(job: RankedJob) -> str:
    if not job.winners:
        return f"{job.name} has no winner: no candidate ran, was right and met its budgets."
    first, *others = job.winners
    if others:
        names = ", ".join(each.name for each in job.winners[:-1])
        text = f"{names} and {others[-1].name} cannot be told apart by {job.metric}"
    else:
        text = f"{first.name} wins by {job.metric}, with {_figure(job, first, job.metric)}"
    if not job.are_outputs_checked:
        text += ". No outputs were checked, as the reference gives none"
    which = "the first" if others else "it"
    return f"{job.name}: {text}. To gate {which} alone, use this block:"


def _figure(job: RankedJob, candidate: Candidate, name: str) -> str:
    if (figure := candidate.figures.get(name)) is None:
        return "-"
    return f"{figure:g}" if name == job.quality else format_quantity(figure, job.units[name])


def _ratio(candidate: Candidate) -> str:
    if candidate.ratio is None:
        return "-"
    interval = " ({:.3g}-{:.3g})".format(*candidate.interval) if candidate.interval else ""
    return f"{candidate.ratio:.3g}{interval}"
