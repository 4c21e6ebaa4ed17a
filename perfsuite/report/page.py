"""One HTML file that needs nothing else. A case's charts are drawn only when it is opened."""

import base64
import json
import math
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

from perfsuite.report import changes, comparison, history, ranking, terminal
from perfsuite.report.accepting import INVITATION, paste_lines
from perfsuite.report.capacity import capacity_change, load_curves
from perfsuite.report.causes import cause_sections
from perfsuite.report.changes import change_text
from perfsuite.report.content import Content
from perfsuite.report.repeating import REPEAT
from perfsuite.results.comparison import CaseComparison, Frame
from perfsuite.results.history import History, Trend
from perfsuite.results.names import STAGE_PREFIX, with_values
from perfsuite.results.ranking import RankedJob
from perfsuite.results.records import CaseResult, nearest_rank

_MOST_SAMPLES = 60  # of each side: evenly spaced ranks, which keep the distribution's shape
_PERCENTILES = (1, 10, 25, 50, 75, 90, 95, 98, 99, 99.5, 99.9)
_STRETCHES = 60  # in which a side's calls are shown over time
_MOST_IN_OVERVIEW = 25
_LARGEST_IMAGE = 8 * 2**20
_PNG = b"\x89PNG\r\n\x1a\n"


def page(content: Content) -> str:
    import jinja2
    from plotly.offline import get_plotlyjs

    found, past = content.gated, content.history
    compared = comparison.worst_first(found) if found else []
    results = content.results()
    run_header, run_rows = terminal.run_table(results, most_columns=6)
    measured = results or [case.head for case in compared if case.head]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("perfsuite.report"), autoescape=True, trim_blocks=True
    )
    return environment.get_template("page.html").render(
        plotly=get_plotlyjs(),
        heading=comparison.heading(found) if found else "",
        tallies=[
            comparison.headline(found) if found else "",
            _winners(content.ranked),
            terminal.tally(result.status for result in results),
            history.history_tally(past) if past else "",
        ],
        warnings=[*(comparison.warnings(found) if found else ()), *content.unfinished()],
        errors=found.errors if found else (),
        differences=comparison.difference_lines(found) if found else (),
        invitation=INVITATION,
        pasted=paste_lines(found) if found else "",
        repeat=(REPEAT, comparison.repeat_command(found) if found else ""),
        overview=_overview(compared),
        compared=(changes.HEADER, list(map(_compared_case, compared))),
        results=(run_header, list(map(_result, results, run_rows))),
        rankings=list(map(_ranking, content.ranked)),
        engines=_engines(measured),
        history=(history.HEADER, _history(content)),
        trends=(history.TREND_HEADER, [_trend(each, past) for each in past.trends] if past else []),
        merges=[each.model_dump(exclude_none=True) for each in past.merges] if past else [],
    )


def _winners(jobs: list[RankedJob]) -> str:
    if len(jobs) != 1:
        return f"{len(jobs)} jobs ranked" * bool(jobs)
    names = [each.name for each in jobs[0].winners]
    return f"{names[0]} wins" if len(names) == 1 else "a tie" if names else "no winner"


def _ranking(job: RankedJob) -> dict[str, Any]:
    header, rows = ranking.job_table(job)
    shown = {"time", "memory", "quality", "units"}
    points = [
        e.model_dump(include={"name", "standing", "figures", "is_unbeaten"}) for e in job.candidates
    ]
    return {
        "name": job.name,
        "header": header,
        "rows": rows,
        "lines": [*ranking.job_remarks(job), ranking.conclusion(job)],
        "block": job.block,
        "chart": {"ranking": job.model_dump(include=shown) | {"candidates": points}},
    }


def _overview(cases: list[CaseComparison]) -> list[dict[str, Any]]:
    leading = ((case, changes.leading_metric(case)) for case in cases)
    return [
        {"label": f"{case.id} ({metric[0]})", **metric[1].model_dump()}
        for case, metric in leading
        if metric
    ][:_MOST_IN_OVERVIEW]


def _compared_case(case: CaseComparison) -> dict[str, Any]:
    sides = {name: side for name, side in (("base", case.base), ("head", case.head)) if side}
    shown, reason = changes.shown_metrics(case), changes.reason_beyond_rows(case)
    return {
        "rows": changes.case_rows(case),
        "more_rows": [changes.metric_row(case, name) for name in case.metrics if name not in shown],
        "outcome": case.verdict,
        "lines": [
            *capacity_change(case),
            *filter(None, [reason]),
            *case.broken_budgets,
            *case.notes,
        ],
        "causes": cause_sections(case, most=10),
        "chart": _distributions(sides) | _flame(case.explanation.flame if case.explanation else []),
    }


def _flame(frames: list[Frame]) -> dict[str, Any]:
    """Give every box with its parent, and with the seconds of all that is on top of it."""
    totals: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for frame in frames:
        for depth in range(len(frame.path) + 1):
            total = totals[tuple(frame.path[:depth])]
            total[0], total[1] = total[0] + frame.before, total[1] + frame.after
    numbers = {path: number for number, path in enumerate(totals)}
    boxes = [
        [
            path[-1] if path else "a call",
            numbers[path[:-1]] if path else None,
            *map(_short, seconds),
        ]
        for path, seconds in totals.items()
    ]
    return {"flame": boxes} if len(boxes) > 2 else {}


def _result(result: CaseResult, cells: list[str]) -> dict[str, Any]:
    return {
        "rows": [cells],
        "outcome": result.status,
        "lines": [*filter(None, [result.reason]), *result.notes, *terminal.breakdown(result)],
        "chart": _distributions({result.engine: result}),
        "images": {name: data for name, path in result.artifacts.items() if (data := _image(path))},
    }


def _distributions(sides: dict[str, CaseResult]) -> dict[str, Any]:
    samples, stages = {}, {}
    for name, result in sides.items():
        if "latency" in result.metrics:
            values = sorted(each for launch in result.metrics["latency"].samples for each in launch)
            count = min(len(values), _MOST_SAMPLES)
            ranks = (n * (len(values) - 1) // max(1, count - 1) for n in range(count))
            samples[name] = [_short(values[rank]) for rank in ranks]
        if staged := [metric for metric in result.metrics if metric.startswith(STAGE_PREFIX)]:
            stages[name] = [[key.removeprefix(STAGE_PREFIX), result.figure(key)] for key in staged]
    courses = {name: found for name, result in sides.items() if (found := _course(result))}
    return {"samples": samples, "stages": stages, "courses": courses, "loads": load_curves(sides)}


def _course(result: CaseResult) -> dict[str, list[list[float]]] | None:
    """Give latency by percentile, and its median and its worst in each stretch of the calls."""
    launches = result.metrics["latency"].samples if "latency" in result.metrics else []
    values = [each for launch in launches for each in launch]
    if len(values) < _STRETCHES:
        return None
    ordered, step = sorted(values), math.ceil(len(values) / _STRETCHES)
    seen = [rank for rank in _PERCENTILES if len(values) * (100 - rank) >= 100]
    stretches = {start: values[start : start + step] for start in range(0, len(values), step)}
    return {
        "percentiles": [[p, _short(nearest_rank(ordered, p))] for p in seen],
        "stretches": [
            [n, _short(median(each)), _short(max(each))] for n, each in stretches.items()
        ],
    }


def _short(seconds: float) -> float:
    return float(f"{seconds:.4g}")


def _engines(results: list[CaseResult]) -> list[dict[str, Any]]:
    jobs = defaultdict(list)
    for result in results:
        if "latency" in result.metrics:
            params = json.dumps(result.params, ensure_ascii=False) if result.params else ""
            name = with_values(result.engine, result.varied)
            jobs[f"{result.workload} {params}"].append((result.figure("latency"), name))
    return [{"job": job, "times": sorted(times)} for job, times in jobs.items() if len(times) > 1]


def _history(content: Content) -> list[dict[str, Any]]:
    if content.history is None:
        return []
    steps = defaultdict(list)
    for change in content.history.changes:
        steps[change.id, change.metric, change.machine].append(change)
    curves = {(each.id, each.metric, each.machine): each for each in content.history.curves}
    rows = []
    for key in {**steps, **curves}:
        found = steps.get(key, [])
        marks = [[each.index, change_text(each.ratio)] for each in found]
        part = content.history.model_copy(update={"changes": found, "curves": []})
        rows.append(
            {
                "rows": [history.history_row(found[0]) if found else [*key[:2], "none", "", ""]],
                "outcome": found[0].verdict if found else "unchanged",
                "lines": [*filter(None, key[2:]), *history.history_remarks(part)],
                "chart": {"curve": curves[key].model_dump(), "marks": marks}
                if key in curves
                else {},
            }
        )
    return rows


def _trend(trend: Trend, past: History) -> dict[str, Any]:
    return {
        "rows": [history.trend_row(trend, past)],
        "outcome": trend.verdict,
        "lines": history.trend_remarks(trend, past),
        "chart": {"trend": trend.model_dump(include={"merges", "changes", "margins", "waivers"})},
    }


def _image(source: str | bytes) -> str | None:
    """Encode an image, but only a PNG, as a results file could name any file on this machine."""
    try:
        if not isinstance(source, bytes):
            path = Path(source)
            source = (
                path.read_bytes()
                if path.is_file() and path.stat().st_size < _LARGEST_IMAGE
                else b""
            )
    except (OSError, ValueError):
        return None
    return base64.b64encode(source).decode() if source.startswith(_PNG) else None
