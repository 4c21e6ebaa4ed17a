"""Rows that are appended to a CSV file, under one header."""

import csv
import fcntl
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perfsuite.errors import ResultsError
from perfsuite.report.content import Content
from perfsuite.report.csv_layout import continuation
from perfsuite.results.records import CaseResult

Row = dict[str, Any]

# Those of onnxruntime's Stable Diffusion benchmark.
_DIFFUSION = """model_name directory engine version provider disable_safety_checker height width
steps batch_size batch_count num_prompts average_latency median_latency first_run_memory_MB
second_run_memory_MB enable_cuda_graph"""
_GENERAL = """started commit id workload engine params outcome reason metric unit median mean p90
p99 min max ratio low high"""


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
    """One for each case and metric."""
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
    from perfsuite.results.records import summarise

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
