"""Plain-text tables, readable at 80 columns and without colour."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from perfsuite.base.text import printable
from perfsuite.base.units import SECONDS, format_quantity
from perfsuite.matrix.metrics import COMMON
from perfsuite.report.capacity import capacity_line
from perfsuite.results.migrate import inputs_are_sizes
from perfsuite.results.names import STAGE_PREFIX
from perfsuite.results.records import WORST_FIRST, CaseRecord, CaseResult
from perfsuite.worker.drivers.each_call import FIRST_TOKEN, PER_TOKEN, TAILS, TOKEN_RATE

_RUN_COLUMNS = {
    "median": ("latency", "median"),
    "p90": ("latency", "p90"),
    "items": ("throughput", "median"),
    "peak": ("peak_rss", "max"),
    "error": ("max_abs_error", "max"),
    "cosine": ("cosine", "min"),
    "top1": ("top1", "min"),
    "PSNR": ("psnr", "min"),
    "SSIM": ("ssim", "min"),
    "GPU": ("gpu_memory", "max"),
    "load": ("load_time", "median"),
    "first": ("first_call", "median"),
    "GFLOP/s": ("gflops", "median"),
    "mean": ("latency", "mean"),
    "p99": ("latency", "p99"),
}
STREAM_TITLES = {
    FIRST_TOKEN.name: "first token",
    PER_TOKEN.name: "per token",
    TOKEN_RATE.name: "tokens",
}
TAIL_NAMES = [tail.name for tail in TAILS.values()]
_ALWAYS_SHOWN = 4
_COLUMN_WIDTH = 10


def render_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    width: int,
    text_columns: int = 2,
    lead: int = 1,
) -> str:
    """Lay out a table, splitting no cell. If it is too wide, `lead` cells get their own line."""
    table = [[" ".join(printable(cell).splitlines()) for cell in row] for row in (header, *rows)]
    sizes = [max(map(_width, column)) for column in zip(*table, strict=True)]

    def aligned(row: Sequence[str], first: int) -> str:
        gaps = [" " * (size - _width(cell)) for cell, size in zip(row, sizes, strict=True)]
        cells = [
            row[n] + gaps[n] if n < text_columns else gaps[n] + row[n] for n in range(len(row))
        ]
        return "  ".join(cells[first:]).rstrip()

    if sum(sizes) + 2 * (len(sizes) - 1) <= width:
        return printable("\n".join(aligned(row, 0) for row in table))
    lines = [f"  {aligned(table[0], lead)}"]
    for row in table[1:]:
        name = "  ".join(row[:lead]).rstrip()
        lines += [name] * bool(name) + [f"  {aligned(row, lead)}"]
    return printable("\n".join(lines))


def _width(text: str) -> int:
    """Count the terminal's columns: two for a wide character, and none for a combining one."""
    seen = (each for each in text if unicodedata.category(each) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(each) in ("W", "F") else 1 for each in seen)


def remarks(records: Iterable[CaseRecord]) -> list[str]:
    return [
        printable(f"{record.id}: {text}")
        for record in records
        for text in filter(None, [record.reason, *record.notes])
    ]


def tally(outcomes: Iterable[str]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes).items())


def run_table(
    results: Sequence[CaseResult], *, most_columns: int
) -> tuple[list[str], list[list[str]]]:
    measured = {name for result in results for name in result.metrics}
    columns = [title for title, (name, _) in _RUN_COLUMNS.items() if name in measured][
        :most_columns
    ]
    rows = [
        [result.id, result.status, *(figure_text(result, *_RUN_COLUMNS[name]) for name in columns)]
        for result in results
    ]
    return ["case", "status", *columns], rows


def run_report(results: Iterable[CaseResult], *, width: int) -> str:
    ordered = sorted(results, key=lambda result: WORST_FIRST.index(result.status))
    if not ordered:
        return "Nothing was measured."
    room = (width - max(len(result.id) for result in ordered)) // _COLUMN_WIDTH - 1
    total = tally(result.status for result in ordered)
    if not any(result.metrics for result in ordered):
        total += ". Nothing was measured."
    table = render_table(*run_table(ordered, most_columns=max(_ALWAYS_SHOWN, room)), width=width)
    details = remarks(ordered) + [
        line for result in ordered for line in (*breakdown(result), *_files(result))
    ]
    return "\n\n".join(filter(None, [table, "\n".join(details), total]))


def own_metrics(result: CaseResult) -> list[str]:
    """Name a case's stages, and the metrics of its engine, its workload and the probes."""
    in_columns = {name for name, _ in _RUN_COLUMNS.values()}
    return [name for name in result.metrics if name not in COMMON and name not in in_columns]


def breakdown(result: CaseResult) -> list[str]:
    streamed = [name for name in STREAM_TITLES if name in result.metrics]
    parts = [
        f"{STREAM_TITLES.get(name, name.removeprefix(STAGE_PREFIX))} "
        + figure_text(result, name, "median")
        for name in (*streamed, *own_metrics(result))
    ]
    tails = [
        f"{name[-3:]} {figure_text(result, name, 'median')}"
        for name in TAIL_NAMES
        if name in result.metrics
    ]
    lines = filter(None, [capacity_line(result), ", ".join(tails + parts), _by_input(result)])
    return [printable(f"{result.id}: {line}") for line in lines]


def _by_input(result: CaseResult) -> str:
    seconds = result.details.get("by_input")
    if not (isinstance(seconds, dict) and all(isinstance(n, float) for n in seconds.values())):
        return ""
    listed = "; ".join(f"{name} {format_quantity(n, SECONDS)}" for name, n in seconds.items())
    return listed if inputs_are_sizes(result.details, seconds) else f"the slowest are {listed}"


def _files(result: CaseResult) -> list[str]:
    folders = {Path(path).parent for path in result.artifacts.values() if isinstance(path, str)}
    return [printable(f"{result.id}: files in {folder}") for folder in folders]


def progress_line(result: CaseResult) -> str:
    return f"{result.status} {figure_text(result, 'latency', 'median')}".removesuffix(" -")


def figure_text(result: CaseResult, metric: str, statistic: str) -> str:
    value = result.figure(metric, statistic)
    return "-" if value is None else format_quantity(value, result.metrics[metric].unit)
