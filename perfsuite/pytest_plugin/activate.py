"""Turns the plugin on, in a project that has a matrix."""

from pathlib import Path

import pytest

from perfsuite.base.locations import cache_dir
from perfsuite.errors import UsageError
from perfsuite.matrix.load import load_matrix
from perfsuite.matrix.select import select
from perfsuite.pytest_plugin import fixtures
from perfsuite.pytest_plugin.recorder import Recorder, RunRecorder
from perfsuite.pytest_plugin.suite import SUITE, Suite
from perfsuite.results.store import claim_output


def activate(config: pytest.Config, path: Path) -> None:
    option = config.getoption
    is_controller = not hasattr(config, "workerinput")  # under xdist, only the controller writes
    copy_to = option("perf_json") and config.invocation_params.dir / option("perf_json")
    try:
        matrix = load_matrix(path)
        cases = select(matrix, tags=option("perf_tag"), everything=option("perf_all"))
        if copy_to and is_controller:
            claim_output(copy_to)
        recorder: Recorder = RunRecorder(matrix, copy_to)
        suite_type = Suite
        if option("perf_compare") is not None:
            from perfsuite.pytest_plugin.comparing import ComparingSuite, ComparisonRecorder

            suite_type, recorder = ComparingSuite, ComparisonRecorder(copy_to)
        suite = suite_type(config, matrix, cases, cache_dir(option("perf_cache_dir")))
        if option("perf_resume"):
            if option("perf_compare") is not None:
                raise UsageError("--perf-resume is for runs. Use `perfsuite compare --resume`.")
            suite.resume(recorder.warnings.append)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    config.stash[SUITE] = suite
    config.pluginmanager.register(suite, "perfsuite-suite")
    config.pluginmanager.register(fixtures, "perfsuite-fixtures")
    if is_controller:
        config.pluginmanager.register(recorder, "perfsuite-recorder")
