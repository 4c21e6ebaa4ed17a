from xml.etree import ElementTree

import pytest
from support.models import save_matmul
from support.project import PERF_TEST

BENCH = """
import ctypes, time

def nap(seconds):
    return lambda: time.sleep(seconds)
"""
ONNX_MATRIX = """
[engines.ort]
kind = "onnxruntime"
[engines.bound]
kind = "onnxruntime"
io_binding = true
[engines.cuda]
kind = "onnxruntime"
provider = "cuda"
optional = true
env = { CUDA_VISIBLE_DEVICES = "" }
[workloads.net]
kind = "onnx"
path = "net.onnx"
[[matrix]]
workload = "net"
engine = ["ort", "bound", "cuda"]
"""


def test_a_broken_budget_is_a_test_failure_with_figures_in_junit(project):
    block = 'params = { seconds = [0, 0.1] }\nbudget = { latency = "50ms" }'
    project.factories(BENCH, "nap", block=block)
    project.write("test_perf.py", PERF_TEST)
    outcome = project.pytest(
        "-m", "perf", "--junitxml=junit.xml", "--strict-markers", "-W", "error"
    )
    assert outcome.code == 1
    assert "1 failed, 1 passed" in outcome.output
    assert "1 failed, 1 ok" in outcome.output
    fast, slow = ElementTree.parse(project.root / "junit.xml").iter("testcase")
    assert fast.find("failure") is None
    assert "over its budget" in slow.find("failure").get("message")
    figures = {item.get("name"): float(item.get("value")) for item in slow.iter("property")}
    assert figures["latency_p99"] >= figures["latency"] >= 0.1
    assert figures["peak_rss"] > 0


def test_cases_are_selected_by_id_tag_and_marker(project):
    project.factories(BENCH, "nap", block='params = { seconds = [0, 1] }\ntags = "slow"')
    project.write(
        "test_own.py",
        """
        import pytest

        def test_all(case):
            assert case.id == f"nap-plain-seconds_{case.params['seconds']}"

        @pytest.mark.perf_cases("seconds_1")
        def test_some(workload, engine):
            assert (workload.params, engine.name) == ({"seconds": 1}, "plain")
        """,
    )
    assert "2 skipped" in project.pytest().output
    assert "3 passed" in project.pytest("--perf-tag", "slow").output
    assert "1 passed" in project.pytest("--perf-all", "-k", "slow and nap-plain-seconds_0").output


@pytest.mark.engines
def test_the_engine_fixture_serves_hypothesis_from_one_worker(project):
    save_matmul(project.root / "net.onnx", ("batch", 64))
    project.matrix(ONNX_MATRIX)
    project.write(
        "test_own.py",
        """
        import numpy as np, psutil, pytest
        from hypothesis import given, settings, strategies as st

        workers = set()

        @pytest.mark.correctness
        @settings(deadline=None, max_examples=10)
        @given(batch=st.integers(1, 9))
        def test_doubles(engine, workload, batch):
            model = engine.load(workload)
            x = np.random.rand(batch, 64)
            np.testing.assert_allclose(model.run({"x": x})["y"], 2 * x, rtol=1e-6)
            np.testing.assert_array_equal(model.run()["y"], 2 * model.inputs["x"])
            workers.update(p.pid for p in psutil.Process().children() if "python" in p.name())
            assert len(workers) <= 2  # one for each engine that runs
        """,
    )
    outcome = project.pytest("-m", "correctness")
    assert "2 passed, 1 skipped" in outcome.output, outcome.output


def test_a_run_that_only_skips_is_not_a_pass(project):
    save_matmul(project.root / "net.onnx")
    project.matrix(ONNX_MATRIX)
    project.write("test_perf.py", PERF_TEST)
    outcome = project.pytest("-m", "perf", "-k", "cuda")
    assert (outcome.code, outcome.only["status"]) == (1, "skipped")
    assert project.pytest("-m", "perf", "-k", "nothing").code == 5
    project.matrix("")
    assert project.pytest("-m", "perf").code == 1


def test_an_invalid_matrix_is_a_usage_error(project):
    project.matrix("thread = 1")
    outcome = project.pytest()
    assert (outcome.code, "Did you mean 'threads'" in outcome.output) == (4, True)


def test_a_projects_own_fixtures_of_the_same_name_are_left_alone(project):
    project.factories(BENCH, "nap", block="params = { seconds = [0, 1, 2] }")
    project.write(
        "test_own.py",
        """
        import pytest

        @pytest.fixture
        def engine():
            return "sqlite"

        @pytest.mark.parametrize("case", [7])
        def test_mine(engine, case):
            assert (engine, case) == ("sqlite", 7)
        """,
    )
    assert " 1 passed" in project.pytest().output


def test_without_a_matrix_nothing_more_is_imported(project):
    project.write(
        "test_own.py",
        """
        import sys

        def test_light():
            ours = {name for name in sys.modules if name.startswith("perfsuite")}
            assert ours - {"perfsuite", "perfsuite.base"} == {
                "perfsuite.base.locations", "perfsuite.pytest_plugin"
            }
            assert not {"numpy", "psutil", "pydantic", "rich", "torch"} & set(sys.modules)
        """,
    )
    outcome = project.pytest("-p", "perfsuite", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert outcome.code == 0, outcome.output
    assert not (project.root / ".perfsuite").exists()
