"""Each selected test is a case. pytest runs in the worker, and the calls are made within it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

from perfsuite.sdk import (
    JOB,
    Call,
    CaseError,
    Component,
    Doc,
    Member,
    Names,
    Prepared,
    PythonComponent,
    Tensors,
    Workload,
    WorkloadOptions,
    import_library,
)
from perfsuite.sdk.options import WORDS
from perfsuite.workloads.seeding import seed_libraries

if TYPE_CHECKING:
    from perfsuite.workloads.pytest.timed import Timed


@dataclass(frozen=True, kw_only=True)
class PytestOptions(WorkloadOptions):
    # Selecting more tests must not start a new history for those that were there.
    NOT_IN_FINGERPRINT = WorkloadOptions.NOT_IN_FINGERPRINT | {"select"}

    select: Annotated[Names, JOB, Doc("Files, folders or tests, as pytest takes them.")]
    arguments: Annotated[
        list[str],
        JOB,
        WORDS,
        Doc('More for pytest, as in "-m benchmark".'),
    ] = field(default_factory=list)
    test: Annotated[str | None, JOB, Doc("One case's test. perfsuite sets this.")] = None


class PytestWorkload(Workload[PytestOptions]):
    options_type = PytestOptions
    provides = ("python",)
    member_key = "test"
    has_varying_outputs = True

    _timed: "Timed"

    def probe(self) -> None:
        import_library("pytest", error=CaseError)

    def members(self) -> list[Member]:
        self.probe()
        from perfsuite.workloads.pytest.listing import list_tests

        return list_tests(self.options.select, self.options.arguments, self.context)

    def surround(self, launch: Callable[[], None]) -> None:
        if self.options.test is None:
            self.members()  # This raises whatever kept them from being listed.
            raise CaseError("its tests could not be listed. Try again.")
        seed_libraries(self.options.seed)
        self.probe()
        from perfsuite.workloads.pytest.running import run_test

        def time(timed: "Timed") -> None:
            self._timed, self.varies = timed, timed.renew is not None
            launch()

        run_test(self.options.test, self.options.arguments, self.options.seed, self.context, time)

    def components(self, prepared: Prepared) -> Mapping[str, Component]:
        return {"model": PythonComponent(lambda: self._timed.call)}

    def nth_call(self, number: int) -> Call:
        if self._timed.renew:
            self._timed.renew()
        return self.call

    def outputs(self, inputs: Tensors) -> Any:
        self.nth_call(0)
        return super().outputs(inputs)
