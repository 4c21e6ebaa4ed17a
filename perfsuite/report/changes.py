"""A compared case's rows: before, after, the change and its interval, in percent."""

from collections.abc import Iterator

from perfsuite.base.units import RATE, SECONDS, format_quantity, more_is_better
from perfsuite.results.comparison import CaseComparison, Change
from perfsuite.results.migrate import inputs_are_sizes
from perfsuite.results.names import CAPACITY
from perfsuite.verdict.waivers import difference_text, finding, has_another_cause
from perfsuite.worker.drivers.each_call import FIRST_TOKEN, PER_TOKEN, TAILS

HEADER = ["case", "verdict", "metric", "before", "after", "change", "interval", "calls"]

_ALWAYS_SHOWN = (
    "latency",
    CAPACITY,
    *(each.name for each in (FIRST_TOKEN, PER_TOKEN, *TAILS.values())),
)


def case_rows(case: CaseComparison) -> list[list[str]]:
    """Give a row for each of its `shown_metrics` and inputs. Only the first names the case."""
    rows = []
    for name in shown_metrics(case):
        rows.append(metric_row(case, name))
        if name == PER_TOKEN.name and (times := _figures(case, name)) and all(times):
            rates = [format_quantity(1 / each, RATE) for each in times]
            rows.append(["", "", "tokens", *rates, "", "", ""])
    rows = (rows or [["", "", *"-----", ""]]) + list(_input_rows(case))
    rows[0] = [case.id, case.verdict, *rows[0][2:-1], str(case.calls or "-")]
    return rows


def shown_metrics(case: CaseComparison) -> list[str]:
    """Name latency, its parts and tails, and whatever else moved."""
    leading, accepted = leading_metric(case), {each.metric for each in case.accepted}
    return [
        name
        for name, change in _in_order(case)
        if name in (*_ALWAYS_SHOWN, leading and leading[0], *accepted)
        or (
            change.fails
            and change.bound is not None
            and not has_another_cause(change, case.metrics)
        )
        or change.verdict == "improved"
    ]


def reason_beyond_rows(case: CaseComparison) -> str | None:
    """Give the case's reason, unless that would only repeat the rows that regressed."""
    rows = (finding(name, c) for name, c in case.unwaived.items() if c.verdict == "regressed")
    return None if case.reason == ", ".join(rows) else case.reason


def _input_rows(case: CaseComparison) -> Iterator[list[str]]:
    """Show each size of a cycle, or the samples that slowed most in a dataset that got slower."""
    details = case.head.details if case.head else {}
    are_sizes = inputs_are_sizes(details, [each.name for each in case.inputs])
    is_slower = any(each.fails and each.unit in (SECONDS, RATE) for each in case.metrics.values())
    for each in case.inputs:
        if each.before > 0 and (are_sizes or (is_slower and each.after > each.before)):
            times = [format_quantity(n, SECONDS) for n in (each.before, each.after)]
            yield ["", "", each.name, *times, change_text(each.after / each.before), "", ""]


def metric_row(case: CaseComparison, name: str) -> list[str]:
    change = case.metrics[name]
    interval = _interval(change) if change.difference is None else "-"
    return ["", "", name, *_before_and_after(case, name), size_text(change), interval, ""]


def leading_metric(case: CaseComparison) -> tuple[str, Change] | None:
    """Find the first metric that accounts for the case's verdict."""
    metrics, accepted = _in_order(case), {each.metric for each in case.accepted}
    telling = (
        *(item for item in metrics if item[1].fails and item[0] not in accepted),
        *(item for item in metrics if case.verdict == "accepted" and item[0] in accepted),
        *(item for item in metrics if item[1].verdict == case.verdict),
    )
    return next(iter([*telling, *metrics]), None)


def size_text(change: Change) -> str:
    return change_text(change.ratio) if change.difference is None else difference_text(change)


def change_text(ratio: float) -> str:
    return (
        f"{ratio - 1:+.1%}" if ratio < 2 else f"{ratio - 1:+,.0%}" if ratio < 1e6 else "over +1e8%"
    )


def _in_order(case: CaseComparison) -> list[tuple[str, Change]]:
    return sorted(
        case.metrics.items(), key=lambda item: (item[0] != CAPACITY, item[0] != "latency")
    )


def _before_and_after(case: CaseComparison, name: str) -> list[str]:
    if not (case.base and (figures := _figures(case, name))):
        return ["-", "-"]
    return [format_quantity(each, case.base.metrics[name].unit) for each in figures]


def _figures(case: CaseComparison, name: str) -> list[float]:
    """Give the base's figure, and HEAD's by the change, as drift could skew HEAD's own median."""
    before, change = case.base.figure(name) if case.base else None, case.metrics[name]
    if before is None:
        return []
    after = before * change.ratio if change.difference is None else before + change.difference
    return [before, max(0, after)]


def _interval(change: Change) -> str:
    if change.low is None or change.high is None:
        return "-"
    if change.verdict in ("regressed", "improved") or change.bound is None:
        return f"{change_text(change.low)} to {change_text(change.high)}"
    is_a_gain = more_is_better(change.unit, change.better)
    return f"{'above' if is_a_gain else 'below'} {change_text(change.bound)}"
