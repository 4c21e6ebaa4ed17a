"""Each call is one run of a command, in its side's checkout and environment."""

import re
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from perfsuite.base import paths
from perfsuite.sdk import (
    JOB,
    UNDER_TEST,
    Call,
    CaseError,
    Command,
    Component,
    Doc,
    Figures,
    Metric,
    PathText,
    Prepared,
    Profiler,
    PythonComponent,
    Tensors,
    Workload,
    WorkloadOptions,
)
from perfsuite.sdk.metric import CPU_TIME
from perfsuite.sdk.options import ONE_OR_MORE
from perfsuite.sdk.python_profiler import ChildProfiler, sample_children
from perfsuite.workloads.command.figures import PrintedFigure
from perfsuite.workloads.command.program import Program
from perfsuite.workloads.contents import by_kind

_STDOUT = "-"
_FILE_CLOCK_TICK = 0.02  # Files are stamped by a coarser clock than ours.
# A quicker program prints other times, and a rounded one may not even differ from run to run.
_TIME_OR_RATE = re.compile(
    r"(?<![\w.]) *\d[\d.,]*(e[-+]?\d+)? ?([nuµμm]?s|secs?|(milli)?seconds?|fps|\w*/(s|sec))\b",
    re.IGNORECASE,
)
_LEFT_OUT = "..."
_AS_BYTES = "surrogateescape"  # Whatever is not UTF-8 comes back as it was.


@dataclass(frozen=True, kw_only=True)
class CommandOptions(WorkloadOptions):
    command: Annotated[Command, UNDER_TEST, Doc("The program and its arguments. No shell runs it.")]
    outputs: Annotated[
        list[PathText], UNDER_TEST, ONE_OR_MORE, Doc('Files to compare. "-" is standard output.')
    ] = field(default_factory=lambda: [_STDOUT])
    figures: Annotated[
        dict[str, PrintedFigure], UNDER_TEST, Doc("What it prints of its own speed, to be gated.")
    ] = field(default_factory=dict)
    warmup: Annotated[bool, JOB, Doc("True makes untimed runs at the start of every launch.")] = (
        False
    )

    def __post_init__(self) -> None:
        self.own_metrics()  # which refuses a name that no metric may have

    def own_metrics(self) -> tuple[Metric, ...]:
        return tuple(figure.metric(name) for name, figure in self.figures.items())


class CommandWorkload(Workload[CommandOptions]):
    options_type = CommandOptions
    provides = ("python",)
    is_a_process = has_varying_outputs = varies = True
    metrics = (Metric("peak_rss", "B", better="lower"), replace(CPU_TIME, may_be_unknown=False))

    _has_run = _is_unread = False

    def probe(self) -> None:
        self.context.require_program(self.options.command, CaseError)

    def prepare(self) -> Prepared:
        """Run it once, so that no timed run downloads, compiles or reads from a cold disk."""
        self._program.run()
        return {"has_run": True}

    def components(self, prepared: Prepared) -> Mapping[str, Component]:
        if self.context.profiling:
            sample_children(self.context.scratch)
        return {"model": PythonComponent(self._build)}

    def nth_call(self, number: int) -> Call:
        self._read_figures()
        return self.call

    def figures(self) -> Figures:
        self._read_figures()
        return self._samples

    def named(self, result: Any) -> Any:
        """Leave the files alone between timed runs, as reading them could outlast a run."""
        return None

    def outputs(self, inputs: Tensors) -> Any:
        for name in inputs:
            raise CaseError(f"there is no input {name!r}, as a command has none")
        files, start = [each for each in self.options.outputs if each != _STDOUT], time.time()
        # Since its latest run, the other side may have written to a path that both share.
        if files or not self._has_run:
            self._read_figures()
            self._program.run()
        self._has_run = False  # so that the next outputs are another run's
        found = {"stdout": self._stdout()} if _STDOUT in self.options.outputs else {}
        return found | {name: self._written(name, start) for name in files} or None

    def profiler(self) -> Profiler:
        return ChildProfiler(self.context.root)

    def _build(self) -> Call:
        program, samples = self._program, self._samples

        def run() -> None:
            usage = program.run()
            samples["cpu_time"].append(usage.cpu_seconds)
            samples["peak_rss"].append(usage.peak_bytes)
            self._has_run = self._is_unread = True

        return run

    def _read_figures(self) -> None:
        """Take the figures from what the latest timed run has printed, before the next one runs."""
        was_unread, self._is_unread = self._is_unread, False
        if was_unread and self.options.figures:
            streams = (self._program.stderr, self._program.stdout)
            printed = "\n".join(each.read_text("utf-8", errors="replace") for each in streams)
            for name, figure in self.options.figures.items():
                try:
                    self._samples[name].append(figure.read(printed))
                except ValueError as error:
                    raise self._program.failure(f"{error}, for the figure {name!r}") from None

    def _stdout(self) -> Any:
        text = self._with_same_paths(self._program.stdout.read_bytes()).decode(errors=_AS_BYTES)
        for figure in self.options.figures.values():
            text = re.sub(figure.pattern, _without_its_group, text, flags=re.MULTILINE)
        text, count = _TIME_OR_RATE.subn(_LEFT_OUT, text)
        if count:
            self.context.emit("note", "the times and rates that it prints were not compared")
        return by_kind(text.encode(errors=_AS_BYTES))

    def _written(self, name: str, start: float) -> Any:
        def content(file: Path) -> Any:
            return by_kind(self._with_same_paths(file.read_bytes()), file.suffix.lower())

        path = paths.destination(self.context.root, name)
        inside = sorted(path.rglob("*")) if path.is_dir() else [path]
        # An older file may be the user's, which both sides would then have.
        new = [e for e in inside if e.is_file() and e.stat().st_ctime > start - _FILE_CLOCK_TICK]
        if not new:
            raise self._program.failure(f"did not write {name}, which `outputs` names")
        if not path.is_dir():
            return content(path)
        files = {each.relative_to(path).as_posix(): content(each) for each in new}
        return {"names": list(files), **files}

    def _with_same_paths(self, content: bytes) -> bytes:
        """Spell the side's checkout in a text as the working tree, so both sides agree."""
        own, users = self.context.checkout, self.context.working_tree
        if own and users and b"\0" not in content:
            return content.replace(bytes(own), bytes(users))
        return content

    @cached_property
    def _command(self) -> list[str]:
        return self.context.own_command(self.options.command)

    @cached_property
    def _program(self) -> Program:
        return Program(self._command, self.context.root, self.context.scratch)

    @cached_property
    def _samples(self) -> dict[str, list[float]]:
        return defaultdict(list)


def _without_its_group(match: re.Match[str]) -> str:
    """Put a 0 in a figure's place, which leaves JSON valid."""
    start, end = (each - match.start() for each in match.span(1))
    return f"{match[0][:start]}0{match[0][end:]}"
