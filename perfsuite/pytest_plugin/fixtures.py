"""The `case`, `engine` and `workload` fixtures."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import Any

import pytest

from perfsuite.base.text import printable
from perfsuite.errors import CaseError, UsageError
from perfsuite.matrix.case import Case
from perfsuite.matrix.select import matching
from perfsuite.measuring.check import EXPECTED_FAILURE
from perfsuite.measuring.observations import failure_status
from perfsuite.measuring.proxies import EngineProxy, WorkloadHandle
from perfsuite.pytest_plugin.on_request import is_requested
from perfsuite.pytest_plugin.suite import PARAMETER, SUITE, Suite, case_of
from perfsuite.results.records import CaseResult


class MatrixCase:
    def __init__(self, case: Case, suite: Suite) -> None:
        self.id = case.id
        self.workload = case.workload.name
        self.engine = case.engine.name
        self.params: Mapping[str, Any] = case.params
        self.tags = case.tags
        self._case = case
        self._suite = suite

    def measure(self) -> CaseResult:
        """Measure and store the case. Fails the test if it cannot run or breaks its budget."""
        __tracebackhide__ = True
        return self._passed(self._suite.measure(self._case))

    def check(self) -> CaseResult:
        """Compare the outputs with the reference engine's. Fails the test if they differ."""
        __tracebackhide__ = True
        return self._passed(self._suite.check(self._case))

    def _passed(self, result: CaseResult) -> CaseResult:
        __tracebackhide__ = True
        text = printable(f"{self.id}: {result.reason}")
        if result.status == "skipped" and str(result.reason).startswith(EXPECTED_FAILURE):
            pytest.xfail(text)
        if result.status == "skipped":
            pytest.skip(text)
        if result.status != "ok":
            pytest.fail(text, pytrace=False)
        return result

    def __repr__(self) -> str:
        return f"<case {self.id}>"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if PARAMETER not in metafunc.fixturenames:
        return
    suite, test = metafunc.config.stash[SUITE], metafunc.definition
    will_run = not test.get_closest_marker("perf_on_request") or is_requested(
        metafunc.config, test.path, suite.matrix_path
    )
    cases = suite.cases if will_run else suite.unlisted
    for marker in metafunc.definition.iter_markers("perf_cases"):
        try:
            cases = matching(cases, *marker.args)
        except UsageError as error:
            pytest.fail(f"{metafunc.definition.nodeid}: perf_cases: {error}", pytrace=False)
    metafunc.parametrize(PARAMETER, cases, ids=[case.id for case in cases], indirect=True)


def pytest_itemcollected(item: pytest.Item) -> None:
    if case := case_of(item):
        item.extra_keyword_matches.update(case.tags)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if (case := case_of(item)) is None:
        return (yield)
    try:
        with item.config.stash[SUITE].listening():
            return (yield)
    except CaseError as error:
        if failure_status(case, error) == "skipped":
            pytest.skip(f"{case.id}: {error}")
        raise


# Module scope keeps a worker alive across tests and Hypothesis examples.
@pytest.fixture(scope="module")
def _perfsuite_case(request: pytest.FixtureRequest) -> Case:
    case: Case = request.param
    return case


@pytest.fixture(scope="module")
def case(_perfsuite_case: Case, pytestconfig: pytest.Config) -> MatrixCase:
    """One case of the matrix. `case.measure()` measures it, and `case.check()` its outputs."""
    return MatrixCase(_perfsuite_case, pytestconfig.stash[SUITE])


@pytest.fixture(scope="module")
def workload(_perfsuite_case: Case) -> WorkloadHandle:
    """The case's workload, with its params, for `engine.load`."""
    return WorkloadHandle.of(_perfsuite_case)


@pytest.fixture(scope="module")
def engine(_perfsuite_case: Case, pytestconfig: pytest.Config) -> Iterator[EngineProxy]:
    """The case's engine, in a worker: `engine.load(workload).run(inputs)`."""
    with closing(pytestconfig.stash[SUITE].bench.engine(_perfsuite_case)) as proxy:
        yield proxy
