"""Change points and trends as text."""

from perfsuite.base.text import printable
from perfsuite.report.changes import change_text
from perfsuite.report.comparison import package_text
from perfsuite.report.terminal import render_table
from perfsuite.results.history import History, HistoryChange, Merge, Trend

HEADER = ["case", "metric", "change", "run", "commits"]
TREND_HEADER = ["case", "verdict", "metric", "change", "interval", "since"]
_MOST_TRENDS = 30  # in a terminal, besides those that creep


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


def trend_row(trend: Trend, history: History) -> list[str]:
    interval = f"{change_text(trend.low)} to {change_text(trend.high)}"
    since = _name(history.merges[trend.since])
    return [trend.id, trend.verdict, trend.metric, change_text(trend.ratio), interval, since]


def trend_remarks(trend: Trend, history: History) -> list[str]:
    lines, start = [], history.merges[trend.since]
    for each in trend.largest if trend.verdict == "creep" else ():
        merge = history.merges[each.merge]
        lines.append(f"{change_text(each.ratio)} from {_name(merge)} {merge.subject or ''}".strip())
    if trend.verdict == "unsure":
        why = "some merges were not compared" if trend.gaps else "the errors have added up"
        command = f"perfsuite compare {_name(start)} HEAD"
        lines.append(f"{why}, so a direct comparison is needed. Add the JSON of: {command}")
    return lines


def shown_trends(history: History) -> list[Trend]:
    return [e for n, e in enumerate(history.trends) if n < _MOST_TRENDS or e.verdict == "creep"]


def all_trend_remarks(history: History) -> list[str]:
    """Say once what holds for several cases alike."""
    cases: dict[str, list[str]] = {}
    for trend in shown_trends(history):
        for line in trend_remarks(trend, history):
            cases.setdefault(line, []).append(f"{trend.id}, {trend.metric}")
    return [
        f"{e[0]}{f' and {len(e) - 1} more' * (len(e) > 1)}: {line}" for line, e in cases.items()
    ]


def _name(merge: Merge) -> str:
    return merge.release or (merge.commit or "?")[:8]


def history_tally(history: History) -> str:
    of_runs = f"Lasting changes in {history.runs} runs: {len(history.changes) or 'none'}"
    if not history.merges:
        return of_runs
    creeping = {each.id for each in history.trends if each.verdict == "creep"}
    count = f"{len(creeping)} of {len({each.id for each in history.trends})} cases"
    of_merges = f"A creep over {len(history.merges) - 1} merges: {count if creeping else 'none'}"
    return f"{of_runs}. {of_merges}" if history.runs else of_merges


def history_report(history: History, *, width: int) -> str:
    table = render_table(HEADER, map(history_row, history.changes), width=width)
    rows = [trend_row(each, history) for each in shown_trends(history)]
    parts = [
        table if history.changes else "",
        printable("\n".join(history_remarks(history))),
        render_table(TREND_HEADER, rows, width=width, text_columns=3) if rows else "",
        printable("\n".join(all_trend_remarks(history))),
        history_tally(history),
    ]
    return "\n\n".join(filter(None, parts))
