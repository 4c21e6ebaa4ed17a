"""Tests what every engine and workload must do, on the cases of the nearest matrix.

pytest --pyargs perfsuite.sdk.conformance --perf-matrix FILE
"""

import subprocess
import sys
from importlib import metadata
from typing import Any

import pytest

from perfsuite.errors import CaseError
from perfsuite.sdk.options import declared_groups

_FOREIGN_IMPORTS = """
import pkgutil, sys
before = set(sys.modules)
pkgutil.resolve_name(sys.argv[1])
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""


@pytest.fixture
def entry_points(engine: Any, workload: Any) -> list[metadata.EntryPoint]:
    kinds = {"engines": engine.kind, "workloads": workload.kind}
    return [metadata.entry_points(group=f"perfsuite.{group}")[k] for group, k in kinds.items()]


@pytest.fixture
def model(engine: Any, workload: Any) -> Any:
    if not engine.gives_outputs:
        pytest.skip("this engine gives no outputs")
    return engine.load(workload)


def test_its_module_imports_no_library(entry_points: list[metadata.EntryPoint]) -> None:
    for point in entry_points:
        command = [sys.executable, "-P", "-c", _FOREIGN_IMPORTS, point.value]
        imported = set(subprocess.check_output(command, text=True).split())
        foreign = imported - {"perfsuite", point.module.partition(".")[0]}
        assert not foreign, f"the parent imports {point.module}: import {foreign} in its methods"


def test_every_option_says_which_side_it_comes_from(
    entry_points: list[metadata.EntryPoint],
) -> None:
    for point in entry_points:
        groups = declared_groups(point.load().options_type)
        unmarked = [key for key, group in groups.items() if group is None]
        assert not unmarked, f"annotate {unmarked} of {point.name} with JOB or UNDER_TEST"


def test_it_is_measured_and_gives_the_metrics_that_it_declares(case: Any) -> None:
    assert case.measure().metrics


def test_its_outputs_agree_with_the_reference_engines(case: Any) -> None:
    assert case.check().status == "ok"


def test_outputs_follow_the_inputs_and_leave_no_trace(model: Any, workload: Any) -> None:
    """An engine that keeps its first inputs, or a stale output, would pass every comparison."""
    import numpy as np

    if not workload.repeatable or not model.inputs:
        pytest.skip("it has no inputs, or is not repeatable")
    first = model.run()
    np.testing.assert_equal(model.run(model.inputs), first)
    changed = model.run({name: _other(np.asarray(each)) for name, each in model.inputs.items()})
    assert any(not np.array_equal(changed[name], first[name]) for name in first), (
        "other inputs gave the same outputs"
    )
    np.testing.assert_equal(model.run(), first)


def test_an_unknown_input_is_refused(model: Any) -> None:
    with pytest.raises(CaseError, match="no such input"):
        model.run({"no such input": [0]})


def _other(array: Any) -> Any:
    """Integers keep their values, as they may be indices."""
    return array / 2 + 0.25 if array.dtype.kind == "f" else array.ravel()[::-1].reshape(array.shape)
