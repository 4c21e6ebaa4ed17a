"""Change points as text."""

from perfsuite.base.text import printable
from perfsuite.report.changes import change_text
from perfsuite.report.comparison import package_text
from perfsuite.report.terminal import render_table
from perfsuite.results.history import History, HistoryChange

HEADER = ["case", "metric", "change", "run", "commits"]


def history_row(change: HistoryChange) -> list[str]:
    commits = "..".join((commit or "?")[:7] for commit in change.commits if any(change.commits))
    return [change.id, change.metric, change_text(change.ratio), str(change.index), commits or "-"]


def history_remarks(history: History) -> list[str]:
    several_machines = len({curve.machine for curve in history.curves}) > 1
    lines = []
    for change in history.changes:
        facts = [f"a slow creep since run {change.since}"] if change.kind == "creep" else []
        facts += map(package_text, change.packages[:10])
        facts += [f"on {change.machine}"] if several_machines else []
        if facts:
            lines.append(f"{change.id}, {change.metric}, run {change.index}: {', '.join(facts)}")
    return lines


def history_tally(history: History) -> str:
    return f"Lasting changes in {history.runs} runs: {len(history.changes) or 'none'}"


def history_report(history: History, *, width: int) -> str:
    table = render_table(HEADER, map(history_row, history.changes), width=width)
    remarks = printable("\n".join(history_remarks(history)))
    return "\n\n".join(
        filter(None, [table if history.changes else "", remarks, history_tally(history)])
    )
