"""Reads the log of trtexec 7 to 11: its figures, its verdict and its warnings."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

_NUMBER = r"(\d{1,20}(?:\.\d{1,20})?(?:[eE][-+]?\d{1,3})?)"
_UNPRINTED = re.compile(r"\x1b\[[0-9;]{0,20}m|\x00")
# Anything may stand before trtexec's own prefix, such as a CI service's timestamp.
_LEVEL = re.compile(r"\[([IWEVF])\]")
_VERDICT = re.compile(r"&&&& (RUNNING|PASSED|FAILED)\b")
_VERSION = re.compile(r"\[TensorRT v(\d{4,6})\]")
_FIGURE = re.compile(rf"(min|max|mean|median|percentile\({_NUMBER}%\)) = {_NUMBER} ms")
_OLD_FIGURE = re.compile(rf"(min|max|mean|median|percentile): {_NUMBER} ms(?: at {_NUMBER}%)?")
_OLD_END_TO_END = re.compile(rf" \(end to end {_NUMBER} ms")
_TIMES = {
    "latency": "latency",
    "end-to-end host latency": "end_to_end",
    "enqueue time": "enqueue",
    "h2d latency": "h2d",
    "gpu compute time": "compute",
    "d2h latency": "d2h",
}
_OLD_HEADINGS = {"host latency": "latency", "enqueue time": "enqueue", "gpu compute": "compute"}
_TOTALS = {
    "throughput": ("throughput_qps", "qps"),
    "walltime": ("walltime_s", "s"),
    "total host walltime": ("walltime_s", "s"),
    "total compute time": ("compute_total_s", "s"),
    "total gpu compute time": ("compute_total_s", "s"),
}
_LONGEST_LINE = 4000

# Up to 8.4 and in a build, the name ends at a comma. Later runs put nothing after it.
_UNSIZED = re.compile(
    r"(?:Dynamic dimensions required for input|Shape missing for input with dynamic shape"
    r"|(?P<values>Values missing for input shape tensor)): "
    r"(?P<name>.*?)(?:, but no shapes were provided\. )?Automatically "
)
_IGNORED = re.compile(
    "Disabling BuilderFlag|has been (ignored|disabled|clipped)|Ignored --|have no effect"
    "|without using CUDA graph"
)
_OF_THE_LIBRARY = "[TRT]"
_SAYS_NOTHING_OF_THE_TIMES = re.compile(r"^(If|Add|Consider) |deprecated")


@dataclass
class Log:
    status: str = "unknown"
    version: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def parse(text: str) -> Log:
    """Read the last run in the log. A number counts only with its unit after it."""
    log, heading = Log(), None
    for raw in text.splitlines():
        line = _UNPRINTED.sub("", raw[:_LONGEST_LINE])
        if verdict := _VERDICT.search(line):
            log = _after_verdict(log, verdict[1], line)
            continue
        level = _LEVEL.search(line)
        message = " ".join(line[level.end() if level else 0 :].split())
        if level and level[1] == "W":
            log.warnings.append(message.removeprefix("* "))
        elif level and level[1] in "EF":
            log.errors.append(message)
        elif message.lower() in _OLD_HEADINGS or "=== Performance summary" in message:
            heading = _OLD_HEADINGS.get(message.lower())
            if heading in (None, "latency") and log.metrics:
                log = Log()
        elif not level or level[1] == "I":
            log.metrics |= _figures(message, heading)
    if log.status == "unknown" and log.errors and not log.metrics:
        log.status = "failed"  # for a bad option, 11.1 prints no verdict
    log.metrics = {name: value for name, value in log.metrics.items() if math.isfinite(value)}
    return log


def _after_verdict(log: Log, word: str, line: str) -> Log:
    if word == "RUNNING" or log.status != "unknown":
        log = Log()
    if word != "RUNNING":
        log.status = word.lower()
    if found := _VERSION.search(line):
        digits = found[1]  # 8601 is 8.6.1, and 101601 is 10.16.1
        split = (len(digits) - 2) // 2
        log.version = ".".join(str(int(n)) for n in (digits[:split], digits[split:-2], digits[-2:]))
    return log


def _figures(message: str, heading: str | None) -> dict[str, float]:
    label, _, rest = message.partition(": ")
    if label.lower() in _TIMES:
        return {
            _name(_TIMES[label.lower()], statistic, percent): float(value)
            for statistic, percent, value in _FIGURE.findall(rest)
        }
    if label.lower() in _TOTALS:
        name, unit = _TOTALS[label.lower()]
        found = re.match(rf"{_NUMBER} {unit}\b", rest)
        return {name: float(found[1])} if found else {}
    if heading and (old := _OLD_FIGURE.match(message)) and (old[1] != "percentile" or old[3]):
        figures = {_name(heading, old[1], old[3]): float(old[2])}
        if bracketed := _OLD_END_TO_END.match(message, old.end()):
            figures[_name("end_to_end", old[1], old[3])] = float(bracketed[1])
        return figures
    return {}


def _name(time: str, statistic: str, percent: str | None) -> str:
    return f"{time}_{f'p{percent}' if percent else statistic}_ms"


def objection(warning: str) -> str | None:
    """Say why no figure may come from a run that printed this warning, if that is so.

    With some warnings, trtexec runs something else than was asked, and still passes.
    """
    if unsized := _UNSIZED.match(warning):
        name = unsized["name"]
        as_values = f"--optShapes={name}:2x3 in build_arguments, and --shapes in arguments"
        if unsized["values"]:
            return f"trtexec would set the shape tensor {name!r} to ones. Give it {as_values}."
        return (
            f"trtexec would set the dynamic axes of input {name!r} to 1. Set inputs.{name}.shape, "
            f"or if it is a shape tensor, give its values as in {as_values}."
        )
    if _IGNORED.search(warning) and not warning.startswith(_OF_THE_LIBRARY):
        return f"trtexec could not use an option that it was given: {warning}"
    return None


def remarks(warnings: Iterable[str]) -> list[str]:
    """Pick the other warnings that bear on a timed run, less the figures that differ in each."""
    return [
        f"trtexec: {each.partition(', with coefficient')[0]}"
        for each in warnings
        if not (each.startswith(_OF_THE_LIBRARY) or _SAYS_NOTHING_OF_THE_TIMES.search(each))
    ]
