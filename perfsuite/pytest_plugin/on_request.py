"""The marker `perf_on_request`, which keeps benchmarks out of a project's ordinary test run."""

import re
from pathlib import Path

import pytest

from perfsuite.base.locations import find_matrix


def unrequested(
    config: pytest.Config, marked: list[pytest.Item], matrix: Path | None
) -> list[pytest.Item]:
    """`matrix` is the one in use. The tests of another folder's are left out too."""
    wanted = {path for path in {i.path for i in marked} if is_requested(config, path, matrix)}
    return [item for item in marked if item.path not in wanted]


def is_requested(config: pytest.Config, path: Path, matrix: Path | None) -> bool:
    nearest, here = find_matrix(path.parent), config.invocation_params.dir
    if matrix is None or (nearest and not matrix.is_relative_to(nearest.parent)):
        return False
    arguments = list(map(str, config.invocation_params.args))
    named = {(here / each.partition("::")[0]).resolve() for each in arguments}
    return (
        bool(re.search(r"\b(perf|correctness)\b", config.getoption("markexpr")))
        or any(each.startswith("--perf-") for each in arguments)
        or not named.isdisjoint([path.resolve(), path.parent.resolve()])
    )
