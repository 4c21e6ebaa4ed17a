"""The `benchmark` fixture, as tests that were written for pytest-benchmark use it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter
from types import SimpleNamespace
from typing import Any

from perfsuite.sdk import Call, CaseError
from perfsuite.workloads.pytest.timed import Timed, with_set_up


class Benchmark:
    """Hands its call over to be timed, and then makes one more, whose result the test gets."""

    enabled, disabled = True, False

    def __init__(self, name: str, fullname: str, time: Callable[[Timed], None]) -> None:
        self.name, self.fullname, self._time = name, fullname, time
        self.group: str | None = None
        self.extra_info: dict[str, Any] = {}
        self.stats: _Stats | None = None
        self.is_used = False

    def __call__(self, function_to_benchmark: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
        return self._run(Timed(partial(function_to_benchmark, *args, **kw)))

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        **counts: int,
    ) -> Any:
        """Time `target`. The `counts` of rounds and iterations are for the planner to choose."""
        given = [args, kwargs or {}]
        if not (setup or teardown):
            return self(target, *args, **(kwargs or {}))

        def set_up() -> Call:
            given[:] = (setup and setup()) or (args, kwargs or {})
            return partial(target, *given[0], **given[1])  # type: ignore[arg-type]

        def tear_down() -> None:
            if teardown:
                teardown(*given[0], **given[1])  # type: ignore[arg-type]

        result = self._run(with_set_up(set_up, tear_down))
        tear_down()
        return result

    def weave(self, *args: object, **keywords: object) -> None:
        raise CaseError("benchmark.weave is not supported. Pass the function to `benchmark`.")

    patch = weave

    def _run(self, timed: Timed) -> Any:
        if self.is_used:
            raise CaseError("the test uses `benchmark` twice. Give each call a test of its own.")
        self.is_used = True
        self._time(timed)
        if timed.renew:
            timed.renew()
        start = perf_counter()
        result = timed.call()
        self.stats = _Stats(perf_counter() - start)
        return result


class _Stats(SimpleNamespace):
    """Has the time of the last call under each name by which a test may read it."""

    def __init__(self, seconds: float) -> None:
        times = dict.fromkeys(("min", "max", "mean", "median", "total"), seconds)
        super().__init__(**times, ops=1 / seconds, stddev=0, iqr=0, rounds=1, data=[seconds])
        self.stats = self

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name, default)
