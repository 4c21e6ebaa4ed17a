"""Markdown that fits a pull request comment, however many cases there are."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from perfsuite.report import changes, comparison, history, ranking, terminal
from perfsuite.report.accepting import paste_lines, with_invitation
from perfsuite.report.causes import cause_sections
from perfsuite.report.content import Content
from perfsuite.report.markdown import code, escape, table
from perfsuite.report.repeating import REPEAT

MARKER = "<!-- perfsuite -->"  # by which a workflow finds its own comment

# GitHub takes 65,536 characters, and there are at most eleven long parts.
_BYTES_PER_PART = 5500
_LONGEST_TEXT = 400
_LONGEST_CODE = 2500  # bytes


def comment(content: Content) -> str:
    parts = [MARKER]
    if found := content.gated:
        cases = comparison.worst_first(found)
        tally = comparison.headline(found) or "nothing was measured"
        explained = [
            f"{escape(title)}:\n\n" + code("\n".join(lines), _LONGEST_CODE)
            for case in cases
            for title, lines in cause_sections(case, most=3)
        ]
        command = comparison.repeat_command(found)
        parts += [
            f"### perfsuite: {tally}",
            escape(comparison.heading(found)[:_LONGEST_TEXT]),
            _bullets(f"error: {text}" for text in found.errors),
            _table(changes.HEADER, comparison.table_rows(cases)),
            "\n\n".join(_fitting(explained)),
            _bullets(comparison.comparison_remarks(cases)),
            _bullets([*comparison.warnings(found), *comparison.difference_lines(found)]),
            _pasted(paste_lines(found)),
            command and f"{REPEAT}\n\n{code(command, _LONGEST_CODE)}",
        ]
    if jobs := content.ranked:
        parts += ["### Ranking", *(_table(*each) for each in ranking.tables(jobs)[:2])]
        parts.append(_bullets(text for job in jobs for text in ranking.job_remarks(job)))
    if content.runs:
        results = content.results()
        own = (line for result in results for line in terminal.breakdown(result))
        parts += [
            f"### Run: {terminal.tally(each.status for each in results) or 'nothing was measured'}",
            _table(*terminal.run_table(results, most_columns=6)),
            _bullets([*terminal.remarks(results), *own]),
        ]
    if past := content.history:
        parts += [
            f"### {history.history_tally(past)}",
            _table(history.HEADER, map(history.history_row, past.changes)),
            _bullets(history.history_remarks(past)),
            _table(
                history.TREND_HEADER,
                (history.trend_row(e, past) for e in history.shown_trends(past)),
            ),
            _bullets(history.all_trend_remarks(past)),
        ]
    return "\n\n".join(filter(None, [*parts, _bullets(content.unfinished())])) + "\n"


def _pasted(lines: str) -> str:
    whole = lines if len(lines) < _BYTES_PER_PART else lines[:_BYTES_PER_PART].rpartition("\n\n")[0]
    return whole and with_invitation(f"```toml\n{whole}\n```")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    top, rule, *lines = table(header, ([c[:_LONGEST_TEXT] for c in row] for row in rows)).split(
        "\n"
    )
    return "\n".join([top, rule, *_fitting(lines)]) if lines else ""


def _bullets(texts: Iterable[str]) -> str:
    return "\n".join(_fitting(list(map(_bullet, texts))))


def _bullet(text: str) -> str:
    """Make a bullet, with any lines after the first, such as a traceback, as a code block."""
    first, _, rest = text.partition("\n")
    bullet = f"- {escape(first[:_LONGEST_TEXT])}"
    if not rest.strip():
        return bullet
    block = textwrap.indent(code(textwrap.dedent(rest), _LONGEST_CODE), "  ", lambda _: True)
    return f"{bullet}\n\n{block}"


def _fitting(lines: list[str]) -> Iterator[str]:
    size = 0
    for count, line in enumerate(lines):
        size += len(line.encode()) + 1
        if size > _BYTES_PER_PART:
            yield f"\nand {len(lines) - count} more"
            return
        yield line
