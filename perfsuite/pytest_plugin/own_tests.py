"""`--perf-compare` on a project's own tests: those that use `benchmark`, or are marked `perf`."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from perfsuite.api.selection import listed
from perfsuite.matrix.case import Case, Matrix
from perfsuite.matrix.load import matrix_of_one

# Our options that take a value, which may be the next word.
_WITH_A_VALUE = ("--perf-compare", "--perf-json", "--perf-matrix", "--perf-tag", "--perf-cache-dir")


class ComparedTest(pytest.Item):
    """Stands in for a test, which runs only in workers, so that none of its fixtures run here."""

    def __init__(self, *, test: pytest.Item, run: Callable[[], object], **named: Any) -> None:
        super().__init__(name=test.name, nodeid=test.nodeid, **named)
        self._place, self._run = test.reportinfo(), run

    def runtest(self) -> None:
        self._run()

    def reportinfo(self) -> tuple[os.PathLike[str] | str, int | None, str]:
        return self._place


def is_timed(item: pytest.Item) -> bool:
    return "benchmark" in getattr(item, "fixturenames", ()) or bool(item.get_closest_marker("perf"))


def as_cases(config: pytest.Config, tests: Sequence[pytest.Item]) -> tuple[Matrix, list[Case]]:
    """Make a matrix of the tests, and give each one's case."""
    root = config.invocation_params.dir
    files = [Path(os.path.relpath(each.path, root)).as_posix() for each in tests]
    table = {"select": list(dict.fromkeys(files)), "arguments": list(_arguments(config))}
    whole = matrix_of_one(root, "tests", {"kind": "pytest", **table})
    (family,), matrix = whole.cases, listed(whole)
    known = {case.params.get("test"): case for case in matrix.cases}
    names = (f"{f}::{t.nodeid.partition('::')[2]}" for f, t in zip(files, tests, strict=True))
    # One that a worker does not find is tried all the same, and then fails with the reason.
    cases = [
        known.get(name) or family.with_member({"value": name, "name": name, "job_files": [file]})
        for name, file in zip(names, files, strict=True)
    ]
    return replace(matrix, cases=tuple(cases)), cases


def _arguments(config: pytest.Config) -> Iterator[str]:
    """Pass on the project's own options: the command line, less ours and the paths."""
    words, paths = list(map(str, config.invocation_params.args)), config.getoption("file_or_dir")
    for before, word in itertools.pairwise(["", *words]):
        if not (word.startswith("--perf-") or before in _WITH_A_VALUE or word in paths):
            yield word
