"""Turns the plugin on, in a project that has a matrix, or when a comparison is asked for."""

from pathlib import Path

import pytest

from perfsuite.api.selection import read_matrix
from perfsuite.errors import UsageError
from perfsuite.measuring.resume import claim_copy
from perfsuite.pytest_plugin import fixtures
from perfsuite.pytest_plugin.recorder import Recorder, RunRecorder
from perfsuite.pytest_plugin.suite import SUITE, Suite


def activate(config: pytest.Config, path: Path | None) -> None:
    option = config.getoption
    is_controller = not hasattr(config, "workerinput")  # under xdist, only the controller writes
    copy_to = option("perf_json") and config.invocation_params.dir / option("perf_json")
    try:
        matrix = read_matrix(path) if path else None
        is_comparing, resume = option("perf_compare") is not None, option("perf_resume")
        if resume and is_comparing:
            raise UsageError("--perf-resume is for runs. Use `perfsuite compare --resume`.")
        recorder: Recorder
        if is_comparing:
            from perfsuite.pytest_plugin.comparing import ComparingSuite, ComparisonRecorder

            suite: Suite = ComparingSuite(config, matrix)
            recorder = ComparisonRecorder(copy_to, suite.warnings)
        else:
            suite = Suite(config, matrix)
            kept = suite.resume() if resume else []
            recorder = RunRecorder(suite, copy_to, kept)
        if is_controller:
            claim_copy(copy_to, resume=resume)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    config.stash[SUITE] = suite
    config.pluginmanager.register(suite, "perfsuite-suite")
    if matrix:
        config.pluginmanager.register(fixtures, "perfsuite-fixtures")
    if is_controller:
        config.pluginmanager.register(recorder, "perfsuite-recorder")
