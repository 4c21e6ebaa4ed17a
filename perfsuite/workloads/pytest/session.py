"""Runs pytest in the worker, with the project's settings, less those that would spoil a timing."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pytest

from perfsuite.sdk import CaseError, Context, ProgramError
from perfsuite.workloads.pytest.benchmark import Benchmark
from perfsuite.workloads.pytest.timed import Timed

_LAST_LINES = 30
_MARKERS = ("benchmark", "perf", "correctness", "perf_cases", "perf_on_request")
# They time, repeat, interrupt or fork a test. Their options and markers stay valid.
_PLUG_INS_LEFT_OUT = ("pytest_benchmark", "pytest_codspeed", "pytest_forked", "pytest_timeout")
# No other processes, no tracing, and no reports in the user's tree.
_OPTIONS = {
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
    "cov_source": [],
    "xmlpath": None,
    "htmlpath": None,
    "log_file": None,
    "usepdb": False,
}


class Session:
    """A plug-in for one run of pytest. An error in `failure` is raised once that has ended."""

    def __init__(self, context: Context) -> None:
        self.root, self._scratch = context.root, context.scratch
        self.failure: BaseException | None = None
        self.benchmark: Benchmark | None = None
        self.time: Callable[[Timed], None] = lambda timed: None

    def run(self, paths: Sequence[str], arguments: Sequence[str]) -> None:
        for name in ("PYTEST_ADDOPTS", "PYTEST_CURRENT_TEST"):  # of a pytest that started us
            os.environ.pop(name, None)
        # Rewriting assertions hooks into every import, and capturing keeps all that is printed.
        ours = ["-p", "no:perfsuite", "--assert=plain", "-s", "-q", "--tb=short", "--color=no"]
        ours += [f"--basetemp={self._scratch / 'tests'}", "-o", f"cache_dir={self._scratch}/cache"]
        status = pytest.main([*arguments, *ours, *paths], plugins=[self])
        if self.failure:
            raise self.failure
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            raise ProgramError(f"pytest exited with status {int(status)}")

    def name_of(self, item: pytest.Item) -> str:
        """Name a test from the matrix's folder, as pytest's own root may be another."""
        return f"{self.relative(item.path)}::{item.nodeid.partition('::')[2]}"

    def relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Iterator[None]:
        vars(early_config.known_args_namespace).update(_OPTIONS)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Iterator[None]:
        vars(config.option).update(_OPTIONS)
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        plugins = config.pluginmanager
        for marker in _MARKERS:
            config.addinivalue_line("markers", marker)
        for plugin in plugins.get_plugins():
            module = getattr(plugin, "__module__", None) or getattr(plugin, "__name__", "")
            if module.partition(".")[0] in _PLUG_INS_LEFT_OUT:
                plugins.unregister(plugin)
        plugins.register(_Fixtures(self))  # The fixture that comes last wins.

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if "benchmark" in getattr(item, "fixturenames", ()):
            item.add_marker("benchmark")  # so that `-m benchmark` selects it

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and not self.failure:
            self.failure = error_with(f"{report.nodeid} cannot be collected", report.longreprtext)


class _Fixtures:
    def __init__(self, session: Session) -> None:
        self._session = session

    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> Benchmark:
        self._session.benchmark = Benchmark(
            request.node.name, request.node.nodeid, self._session.time
        )
        return self._session.benchmark


def error_with(summary: str, details: str) -> CaseError:
    return CaseError("\n  ".join([summary, *details.strip().splitlines()[-_LAST_LINES:]]))
