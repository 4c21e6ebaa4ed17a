"""The arguments with which someone else, at the repository's top, repeats a comparison."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from perfsuite.base.locations import MATRIX_NAME
from perfsuite.comparing.request import Request, SideRequest
from perfsuite.environments.checkouts import WORKING_TREE, Checkouts
from perfsuite.verdict.judge import DEFAULT_FALSE_ALARM_RATE

_SHORT = 12


def command_for(request: Request, commits: Sequence[object], checkouts: Checkouts) -> list[str]:
    """Build the arguments. The working tree stands for HEAD, which may be a CI-only merge."""
    base, head = (str(commit or WORKING_TREE)[:_SHORT] for commit in commits)
    words = ["compare", base, *[head] * (request.head.ref not in ("HEAD", WORKING_TREE))]
    if request.given:
        command = request.given.cases[0].workload.options.get("command")
        return [*words, *_options(request), "--", *command] if command else []
    matrix = checkouts.matrix_path
    if matrix != (checkouts.repository or matrix.parent) / MATRIX_NAME:
        words += ["--matrix", os.path.relpath(matrix, checkouts.repository or Path.cwd())]
    return words + _options(request)


def command_for_files(request: Request) -> list[str]:
    return ["compare", request.base.ref, request.head.ref, *_options(request)]


def _options(request: Request) -> list[str]:
    rate = request.false_alarm_rate
    options = {
        "--threshold": [f"{100 * request.threshold:g}%"] if request.threshold else [],
        "--false-alarm-rate": [f"{100 * rate:g}%"] * (rate != DEFAULT_FALSE_ALARM_RATE),
        "--gate": request.also_gate,
        "--alternate": filter(None, [request.alternate]),
        "--tag": request.tags,
        "-k": filter(None, [request.expression]),
    }
    words = [word for flag, values in options.items() for each in values for word in (flag, each)]
    words += [*_side("base", request.base), *_side("head", request.head)]
    return words + ["--all"] * request.everything + ["--explain"] * request.explain


def _side(name: str, side: SideRequest) -> Iterator[str]:
    """Yield one side's flags. Variables go by name alone, as their values may be secret."""
    options = {
        "with": side.overrides.requires,
        "python": [side.overrides.python],
        "env": [f"{variable}=..." for variable in side.overrides.env],
        "build": [side.build],
    }
    for key, values in options.items():
        for value in filter(None, values):
            yield from (f"--{name}-{key}", value)
