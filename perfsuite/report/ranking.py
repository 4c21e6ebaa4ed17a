"""Engines side by side: a row for each job, with each engine's time, memory and paired ratio."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from perfsuite.base.units import BYTES, more_is_better
from perfsuite.report import markdown
from perfsuite.report.terminal import STREAM_TITLES, figure_text, own_metrics, remarks, render_table
from perfsuite.results.comparison import CaseComparison
from perfsuite.results.migrate import stored_gate
from perfsuite.results.records import CaseResult
from perfsuite.worker.drivers.each_call import FIRST_TOKEN

Table = tuple[list[str], list[list[str]]]


def ranking_text(cases: Sequence[CaseComparison], *, width: int) -> str:
    tables = [render_table(*table, width=width) for table in _tables(cases)]
    return "\n\n".join(filter(None, [*tables, "\n".join(remarks(_unranked(cases)))]))


def ranking_markdown(cases: Sequence[CaseComparison]) -> str:
    notes = "\n".join(f"- {markdown.escape(line)}" for line in remarks(_unranked(cases)))
    return "\n\n".join(filter(None, [*(markdown.table(*t) for t in _tables(cases)), notes])) + "\n"


def _unranked(cases: Sequence[CaseComparison]) -> list[CaseComparison]:
    return [case for case in cases if not case.metrics]


def _tables(cases: Sequence[CaseComparison]) -> Iterator[Table]:
    """Yield a table for each pair of engines, to keep it narrow. Streams get a row per engine."""
    streams: dict[tuple[str, str], list[list[str]]] = {}
    pairs: dict[tuple[str, str], list[list[str]]] = defaultdict(list)
    for case in cases:
        if not (case.metrics and case.base and case.head):
            continue
        if FIRST_TOKEN.name in case.head.metrics:
            job = _job(case)
            rows = streams.setdefault((job, case.base.engine), [[job, *_streamed(case.base), "1"]])
            rows.append(["", *_streamed(case.head), _ratio(case)])
        else:
            sides = (case.base, case.head)
            memory = next(_own_memory(*sides), "peak_rss")
            cells = [cell for side in sides for cell in _cells(side, memory)]
            pairs[case.base.engine, case.engine].append([_job(case), *cells, _ratio(case)])
    for (base, head), rows in pairs.items():
        yield ["job", base, "memory", head, "memory", "ratio"], rows
    if streams:
        header = ["job", "engine", *STREAM_TITLES.values(), "latency", "memory", "ratio"]
        yield header, [row for rows in streams.values() for row in rows]


def _streamed(result: CaseResult) -> list[str]:
    parts = (figure_text(result, name, "median") for name in STREAM_TITLES)
    return [result.engine, *parts, *_cells(result, "peak_rss")]


def _own_memory(base: CaseResult, head: CaseResult) -> Iterator[str]:
    """Yield memory metrics that the engines gate, which say more than their processes' sizes."""
    for name in own_metrics(base):
        metric = head.metrics.get(name)
        if metric and metric.unit == BYTES and stored_gate(name, BYTES, metric.gate) == "default":
            yield name


def _cells(result: CaseResult, memory: str) -> list[str]:
    return [figure_text(result, "latency", "median"), figure_text(result, memory, "max")]


def _job(case: CaseComparison) -> str:
    def shown(value: object) -> str:
        return "x".join(map(str, value)) if isinstance(value, list) else str(value)

    named = (shown(v) if k == "shape" else f"{k}={shown(v)}" for k, v in case.params.items())
    return " ".join([case.workload, *named])


def _ratio(case: CaseComparison) -> str:
    """Write the ratio so that below 1 is better, as for latency, and name any other metric."""
    ((name, change),) = case.metrics.items()
    power = -1 if more_is_better(change.unit, change.better) else 1
    text = f"{change.ratio**power:.3g}"
    if change.low and change.high and change.low != change.high:
        low, high = sorted([change.low**power, change.high**power])
        text += f" ({low:.3g}-{high:.3g})"
    return text if name == "latency" else f"{text} {'1/' * (power < 0)}{name}"
