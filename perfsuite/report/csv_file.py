"""Appends rows to a CSV file, under one header."""

import codecs
import csv
import fcntl
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from perfsuite.base.text import decode_text, decoded
from perfsuite.errors import ResultsError
from perfsuite.report.content import Content
from perfsuite.results.records import CaseResult, summarise

Row = dict[str, Any]

# Those of onnxruntime's Stable Diffusion benchmark.
_DIFFUSION = """model_name directory engine version provider disable_safety_checker height width
steps batch_size batch_count num_prompts average_latency median_latency first_run_memory_MB
second_run_memory_MB enable_cuda_graph"""
_GENERAL = """started commit id workload engine params outcome reason metric unit median mean p90
p99 min max ratio low high"""

_FORMULA_STARTS = ("=", "+", "-", "@")
_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 50
_NUMBER = re.compile(r"[-+]?(?:[\d.,' \u00a0\u202f]*\d)?([.,])\d+(?:[eE][-+]?\d+)?%?")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*")


def append_csv(path: Path, content: Content, *, columns: str) -> None:
    header = (_DIFFUSION if columns == "diffusion" else _GENERAL).split()
    rows = list(_diffusion_rows(content) if columns == "diffusion" else _general_rows(content))
    if columns == "diffusion" and not rows:
        raise ResultsError("there is no measured diffusion case for these columns")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            saved = file.read()
            rest = memoryview(continuation(saved, header, rows))
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except BaseException:
                file.truncate(len(saved))  # no row stays cut
                raise
    except OSError as error:
        raise ResultsError(f"cannot write {path}: {error.strerror}") from error
    except (ValueError, csv.Error) as error:
        raise ResultsError(f"cannot append to {path}: {error}") from None


def _general_rows(content: Content) -> Iterator[Row]:
    """Give a row for each case and metric."""
    for run in content.runs:
        for result in run.cases:
            case = {"started": run.started, "commit": run.commit, "outcome": result.status}
            case |= _identity(result)
            yield from (case | figures for figures in _figures(result) or [{}])
    for outcome in content.comparison.cases if content.comparison else ():
        assert content.comparison is not None
        case = {"commit": content.comparison.head.get("commit"), **_identity(outcome)}
        measured = {each["metric"]: each for each in _figures(outcome.head)}
        for name, change in outcome.metrics.items():
            ratios = {"ratio": change.ratio, "low": change.low, "high": change.high}
            verdict: str = change.verdict
            if outcome.verdict in ("wrong", "error"):
                verdict = outcome.verdict
            elif any(each.metric == name for each in outcome.accepted):
                verdict = "accepted"
            yield case | measured.get(name, {"metric": name}) | ratios | {"outcome": verdict}
        if not outcome.metrics or any(a.metric not in outcome.metrics for a in outcome.accepted):
            yield case | {"outcome": outcome.verdict}


def _identity(case: Any) -> Row:
    named = {key: getattr(case, key) for key in ("id", "workload", "engine", "reason")}
    return named | {"params": json.dumps(case.params, ensure_ascii=False)}


def _figures(result: CaseResult | None) -> list[Row]:
    metrics = result.metrics.items() if result else ()
    return [{"metric": k, "unit": m.unit, **summarise(m.samples)} for k, m in metrics]


def _diffusion_rows(content: Content) -> Iterator[Row]:
    compared = [case.head for case in content.comparison.cases] if content.comparison else []
    for result in filter(None, [*(case for run in content.runs for case in run.cases), *compared]):
        details = result.details
        if "diffusion" not in details or "latency" not in result.metrics:
            continue
        job, kind = details["diffusion"], details.get("engine_kind", result.engine)
        memory = "gpu_memory" if "gpu_memory" in result.metrics else "peak_rss"
        first = result.figure(f"{memory}_first_call", "max")
        second = result.figure(f"{memory}_second_call", "max") or result.figure(memory, "max")
        yield job | {
            "model_name": job["family"],
            "directory": details["weights"],
            "engine": kind,
            "version": result.versions.get(kind),
            "provider": details.get("provider", "").removesuffix("ExecutionProvider")
            or result.engine,
            "disable_safety_checker": not job["safety_checker"],
            "average_latency": result.figure("latency", "mean"),
            "median_latency": result.figure("latency"),
            "first_run_memory_MB": first and first / 2**20,
            "second_run_memory_MB": second and second / 2**20,
            "enable_cuda_graph": details.get("cuda_graph", False),
        }


def continuation(saved: bytes, header: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Give bytes to append in the layout a spreadsheet may have saved, or raise ValueError."""
    text, buffer = decode_text(saved), io.StringIO()
    delimiter, order, earlier = _table(text, header) if text.strip() else (",", header, [])
    figures = {k.lower() for row in rows for k, v in row.items() if isinstance(v, float)}
    point = _decimal_mark(
        earlier, [n for n, name in enumerate(order) if name in figures], delimiter
    )
    writer = csv.writer(buffer, delimiter=delimiter)
    if not text.strip():
        writer.writerow(header)
    elif not text.endswith("\n"):
        writer.writerow([])
    for row in rows:
        cells = {name.lower(): _cell(value, point) for name, value in row.items()}
        writer.writerow(cells.get(name.lower()) for name in order)
    encoding = decoded(saved).encoding
    if "".encode(encoding):  # It would write a second byte order mark, unless it is told the order.
        encoding += "_le" if saved.startswith(codecs.BOM_LE) else "_be"
    return buffer.getvalue().encode(encoding, "backslashreplace")


def _table(text: str, header: Sequence[str]) -> tuple[str, Sequence[str], Iterable[list[str]]]:
    """Find the delimiter, columns and rows. A title, or Excel's sep=, may stand above them."""
    lines, wanted = text.split("\n"), {name.lower() for name in header}
    for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            names = [name.strip().lower() for name in next(csv.reader([line], delimiter=delimiter))]
            if wanted <= set(names):
                return delimiter, names, csv.reader(lines[number + 1 :], delimiter=delimiter)
    raise ValueError("it has other columns than these rows. Name a new file.")


def _decimal_mark(rows: Iterable[list[str]], columns: Collection[int], delimiter: str) -> str:
    sure: dict[str, str] = {}
    unsure: dict[str, str] = {}
    for cell in (row[n].strip() for row in rows for n in columns if n < len(row)):
        if number := _NUMBER.fullmatch(cell):
            (unsure if _MAY_BE_THOUSANDS.fullmatch(cell) else sure).setdefault(number[1], cell)
    if len(sure) > 1:
        raise ValueError(f"it has both {sure['.']} and {sure[',']}. Use one decimal mark in it.")
    if not sure and unsure and (delimiter != "," or "," in unsure):
        cell = next(iter(unsure.values()))
        raise ValueError(f"{cell} in it may have thousands or decimals. Name a new file.")
    return next(iter(sure), ".")


def _cell(value: object, decimal_point: str) -> object:
    if isinstance(value, float):
        return repr(value).replace(".", decimal_point)
    # A spreadsheet runs what looks like a formula.
    looks_active = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if looks_active else value
