"""The trtexec engine, on a stand-in program."""

import json
import sys
from pathlib import Path

import pytest
from support.models import save_matmul
from support.project import PERF_TEST, QUICK

FAKE = Path(__file__).parents[1] / "support" / "fake_trtexec.py"
MATRIX = """
[engines.trt]
kind = "trtexec"
program = "bin/trtexec"
{options}
[workloads.net]
kind = "onnx"
path = "my net; echo.onnx"
params.batch = 4
[[matrix]]
workload = "net"
engine = "trt"
"""


@pytest.fixture
def trtexec(project, monkeypatch):
    project.write("bin/trtexec", f"#!{sys.executable} -S\n{FAKE.read_text()}").chmod(0o755)
    save_matmul(project.root / "my net; echo.onnx", ("batch", 64))
    monkeypatch.setenv("FAKE_TRTEXEC", "101601")
    monkeypatch.setenv("FAKE_CALLS", str(project.root.parent / "calls"))

    def run(options="", *command, **env):
        project.matrix(MATRIX.format(options=options), defaults=QUICK)
        return project.perfsuite(*command or ["run"], env=env)

    return run


def calls(project):
    return list(map(json.loads, (project.root.parent / "calls").read_text().splitlines()))


@pytest.mark.parametrize(
    ("version", "built", "timed"),
    [
        ("8601", {"--fp16"}, {"--useCudaGraph"}),
        ("101601", {"--fp16"}, {"--useCudaGraph"}),
        ("110000", set(), {"--noSpinWait", "--includeDataTransfers"}),
    ],
)
def test_flags_are_spelled_for_the_version(project, trtexec, version, built, timed):
    options = 'fp16 = true\ncuda_graph = true\nworkspace = "4GiB"\nwarmup_time = "1s"\n'
    outcome = trtexec(options + "verbose = true\naverage_runs = 5", FAKE_TRTEXEC=version)
    assert outcome.code == 0, outcome.output
    build, timing = (set(call) for call in calls(project) if call != ["--help"])
    assert built | {"--memPoolSize=workspace:4096", "--optShapes=x:4x64"} < build
    assert timed | {"--warmUp=1000", "--duration=3", "--shapes=x:4x64", "--avgRuns=5"} < timing
    metrics = outcome.only["metrics"]
    assert metrics["throughput"]["samples"] == [[4 * 500]], "trtexec counts batches"
    assert metrics["compute_time"]["samples"] == [[0.002] * 20]
    assert metrics["d2h_time"]["summary"]["p99"] == 0.0005


def test_a_dry_run_prints_the_commands_and_runs_nothing(project, trtexec):
    outcome = trtexec('dry_run = true\nversion = "11.0"\nnsys = true')
    assert "--noCudaGraph" in outcome.output
    assert "nsys profile" in outcome.output
    assert (outcome.code, (project.root.parent / "calls").exists()) == (3, False)


def test_a_profiled_run_keeps_no_figures(project, trtexec, monkeypatch):
    project.write("bin/nsys", '#!/bin/sh\ntouch "${5#--output=}"; shift 5; exec "$@"').chmod(0o755)
    monkeypatch.setenv("PATH", str(project.root / "bin"), prepend=":")
    case = trtexec("nsys = true").only
    assert (case["status"], case["metrics"]) == ("skipped", {})
    assert list(project.root.parent.glob("cache/profiles/*.nsys-rep"))


@pytest.mark.parametrize(
    ("options", "env", "complaint"),
    [
        ('arguments = "--explicitBatch"', {}, "Unknown option: --explicitBatch"),
        ('arguments = "--dumpProfile"', {}, "gave no times"),
        ("cuda_graph = true", {"FAKE_WARNING": "run without using CUDA graph"}, "could not use"),
    ],
)
def test_a_run_that_is_not_what_was_asked_gives_no_number(trtexec, options, env, complaint):
    outcome = trtexec(options, **env)
    assert (outcome.code, complaint in outcome.only["reason"]) == (3, True)


@pytest.mark.slow
def test_halved_throughput_is_a_regression_in_compare_pytest_and_asv(project, trtexec, tmp_path):
    trtexec()
    project.write("test_perf.py", PERF_TEST)
    project.finish(project.start("perfsuite", "init"))
    project.commit()
    project.git("checkout", "-qb", "work")
    program = project.root / "bin/trtexec"
    program.write_text(program.read_text().replace("'FAKE_GAPS', 1", "'FAKE_GAPS', 2"))
    project.commit()
    case = project.perfsuite("compare", "main").only
    assert case["metrics"]["throughput"]["ratio"] == pytest.approx(0.5)
    assert (case["verdict"], case["metrics"]["latency"]["verdict"]) == ("regressed", "unchanged")
    assert not any("build variance" in note for note in case["notes"])
    assert project.pytest("test_perf.py", "--perf-compare=main").code == 1
    asv = project.start("asv", "continuous", "main", "HEAD", env={"HOME": str(tmp_path)})
    outcome = project.finish(asv)
    assert (outcome.code, "PERFORMANCE DECREASED" in outcome.output) == (1, True)


def test_a_changed_model_is_built_again_and_the_comparison_says_so(project, trtexec):
    trtexec()
    project.commit()
    save_matmul(project.root / "my net; echo.onnx", ("batch", 64), scale=3)
    outcome = project.perfsuite("compare", "main", "--head-env", "FAKE_MS=6", "--explain")
    assert "build variance is included" in outcome.output
    assert outcome.only["causes"][0]["name"] == "gemm"
