"""A run or a comparison as a table in a notebook."""

from collections.abc import Iterable
from html import escape

from perfsuite.base.text import printable
from perfsuite.report import changes, comparison, terminal
from perfsuite.report.content import Content
from perfsuite.results.comparison import Comparison
from perfsuite.results.records import Run


def as_html(record: Run | Comparison) -> str:
    if isinstance(record, Comparison):
        content, cases = Content(record), comparison.worst_first(record)
        title = f"{comparison.heading(record)}: {comparison.headline(record)}"
        header, rows = changes.HEADER, comparison.table_rows(cases)
        lines = [*record.errors, *comparison.comparison_remarks(cases)]
        lines += [*comparison.warnings(record), *comparison.difference_lines(record)]
    else:
        content = Content(runs=[record])
        results = content.results()
        title = terminal.tally(each.status for each in results)
        header, rows = terminal.run_table(results, most_columns=6)
        lines = terminal.remarks(results)
    body = "".join(_row("td", row) for row in rows)
    notes = "".join(f"<pre>{_text(each)}</pre>" for each in (*lines, *content.unfinished()))
    table = f"<table><caption>{_text(title)}</caption>{_row('th', header)}{body}</table>"
    # These classes keep a notebook from reading what stands between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'


def _row(tag: str, cells: Iterable[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"


def _text(text: str) -> str:
    return escape(printable(text))
