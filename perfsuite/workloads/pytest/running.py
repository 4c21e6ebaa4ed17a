"""Runs one test, and hands over its `benchmark` call, or else its body, to be timed."""

import logging
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import pytest

from perfsuite.errors import NotMeasuredError
from perfsuite.sdk import Call, CaseError, Context
from perfsuite.workloads.pytest.session import Session, error_with
from perfsuite.workloads.pytest.timed import Timed, with_set_up
from perfsuite.workloads.seeding import seed_libraries

Phase = Literal["setup", "call", "teardown"]


def run_test(
    name: str, arguments: Sequence[str], seed: int, context: Context, time: Callable[[Timed], None]
) -> None:
    """Run the test, within which `time` is called. Raise CaseError unless the test passes."""
    run = _Run(name, seed, context, time)
    run.run([name.partition("::")[0]], arguments)
    if not run.has_run:
        raise CaseError(f"pytest finds no test {name} here. Its id must be the same in every run.")


class _Run(Session):
    def __init__(
        self, name: str, seed: int, context: Context, time: Callable[[Timed], None]
    ) -> None:
        super().__init__(context)
        self._name, self._seed = name, seed
        self.time = partial(_without_records, time)
        self.has_run = False
        self._latest: pytest.CallInfo[None] | None = None  # a call whose report is still to be made

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        super().pytest_collectreport(report)
        if report.skipped:
            self.failure = self.failure or _skipped(report)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if self.name_of(item) == self._name][:1]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool:
        self.has_run = True
        seed_libraries(self._seed)
        for step in (self._run, partial(self._phase, when="teardown", nextitem=None)):
            try:
                step(item)
            except Exception as error:  # pytest would take it for a fault of its own.
                self.failure = self.failure or error
        return True

    def _run(self, item: pytest.Item) -> None:
        self._phase(item, "setup")
        if self.benchmark:
            self._phase(item, "call")
            if not self.benchmark.is_used:
                raise CaseError(f"{self._name} asks for `benchmark`, and never calls it")
            return
        body = partial(self._call_body, item)
        set_ups = iter([lambda: None])  # The first has been done.

        def set_up() -> Call:
            next(set_ups, partial(self._set_up_again, item))()
            return body

        self.time(with_set_up(set_up, partial(self._tear_down, item)))
        self._report_latest(item)

    def _call_body(self, item: pytest.Item) -> None:
        """Call the test. Making its report takes longer than many tests do, so that comes later."""
        self._latest = _attempt(item, "call")
        if self._latest.excinfo:
            self._report_latest(item)

    def _report_latest(self, item: pytest.Item) -> None:
        latest, self._latest = self._latest, None
        if latest:
            self._require_success(item, latest)

    def _tear_down(self, item: pytest.Item) -> None:
        """End the test's own fixtures. Its parent stands for a next test, which keeps the rest."""
        self._report_latest(item)
        self._phase(item, "teardown", nextitem=item.parent)

    def _set_up_again(self, item: Any) -> None:
        # pytest has no public way to run a test twice. Its plug-ins that repeat tests do the same.
        if isinstance(item, pytest.Function):
            item._initrequest()
            if item.cls:
                vars(item).pop("_instance", None)
                item._obj = None
        item._report_sections.clear()
        self._phase(item, "setup")

    def _phase(self, item: pytest.Item, when: Phase, **keywords: object) -> None:
        self._require_success(item, _attempt(item, when, **keywords))

    def _require_success(self, item: pytest.Item, call: "pytest.CallInfo[None]") -> None:
        report = item.ihook.pytest_runtest_makereport(item=item, call=call)
        if call.excinfo and isinstance(call.excinfo.value, CaseError):
            raise call.excinfo.value
        if report.skipped:
            raise _skipped(report)
        if report.failed:
            where = "" if call.when == "call" else f" in its {call.when}"
            raise error_with(f"{self._name} failed{where}", report.longreprtext)


def _attempt(item: pytest.Item, when: Phase, **keywords: object) -> "pytest.CallInfo[None]":
    hook = getattr(item.ihook, f"pytest_runtest_{when}")
    return pytest.CallInfo.from_call(partial(hook, item=item, **keywords), when)


def _skipped(report: pytest.TestReport | pytest.CollectReport) -> NotMeasuredError:
    is_a_skip = isinstance(report.longrepr, tuple)
    return NotMeasuredError(report.longrepr[2] if is_a_skip else "it is expected to fail")  # type: ignore[index]


def _without_records(time: Callable[[Timed], None], timed: Timed) -> None:
    """pytest keeps a test's warnings and log records to its end, which here would be a leak.

    The handlers are there only if this is within the test's body.
    """
    logger = logging.getLogger()
    keepers = [each for each in logger.handlers if type(each).__name__ == "LogCaptureHandler"]
    shown, warnings.showwarning = warnings.showwarning, lambda *_, **__: None
    for each in keepers:
        logger.removeHandler(each)
    try:
        time(timed)
    finally:
        warnings.showwarning = shown
        for each in keepers:
            logger.addHandler(each)
