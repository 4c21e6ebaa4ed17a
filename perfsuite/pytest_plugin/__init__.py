"""The pytest entry point. With no matrix, it adds options and markers, and waits to be asked."""

from pathlib import Path

import pytest

from perfsuite.base.locations import MATRIX_NAME, find_matrix

_MARKERS = (
    "perf: measures the cases of the perfsuite matrix, or is itself timed by --perf-compare",
    "correctness: checks the outputs of the cases of the perfsuite matrix",
    "perf_cases(expression): limits perfsuite's fixtures to the cases that match, as -k does",
    "perf_on_request: runs only with -m perf or correctness, a --perf- option, or its own path",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("perfsuite").addoption
    add("--perf-matrix", type=Path, metavar="FILE", help=f"default: the nearest {MATRIX_NAME}")
    add("--perf-tag", action="append", default=[], metavar="TAG", help="only cases with this tag")
    add("--perf-all", action="store_true", help="also cases with an opt-in tag, such as slow")
    add("--perf-json", type=Path, metavar="FILE", help="also write the results to this file")
    add("--perf-compare", metavar="REF", help="fail the cases that have regressed since this ref")
    add("--perf-strict", action="store_true", help="with --perf-compare, also inconclusive ones")
    add("--perf-explain", action="store_true", help="with --perf-compare, say what grew")
    add("--perf-skip-untouched", action="store_true", help="with --perf-compare, skip such cases")
    add("--perf-resume", action="store_true", help="keep what an interrupted run has measured")
    add("--perf-cache-dir", type=Path, metavar="DIR", help="where exports and installs are kept")


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    path, is_comparing = _matrix_path(config), config.getoption("perf_compare") is not None
    if path or is_comparing:
        from perfsuite.pytest_plugin.activate import activate

        activate(config, path)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if marked := [item for item in items if item.get_closest_marker("perf_on_request")]:
        from perfsuite.pytest_plugin.on_request import unrequested

        left_out = set(unrequested(config, marked, _matrix_path(config)))
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


def _matrix_path(config: pytest.Config) -> Path | None:
    here = config.invocation_params.dir
    path = config.getoption("perf_matrix") or find_matrix(here) or find_matrix(config.rootpath)
    return here / path if path else None
