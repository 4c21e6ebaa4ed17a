"""The trtexec engine, on a stand-in program."""

import pytest
from support.models import save_matmul
from support.project import PERF_TEST, QUICK
from support.trtexec import calls, install

pytestmark = pytest.mark.engines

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
{block}
"""


@pytest.fixture
def trtexec(project, monkeypatch):
    install(project, monkeypatch)
    save_matmul(project.root / "my net; echo.onnx", ("batch", 64))

    def run(options="", *command, **env):
        block = 'reference = "cpu"' if "engines.cpu" in options else ""
        project.matrix(MATRIX.format(options=options, block=block), defaults=QUICK)
        return project.perfsuite(*command or ["run"], env=env)

    return run


@pytest.mark.parametrize(
    ("version", "built", "timed"),
    [
        ("8601", {"--fp16"}, {"--useCudaGraph"}),
        ("101601", {"--fp16"}, {"--useCudaGraph"}),
        ("110100", set(), {"--noSpinWait", "--includeDataTransfers"}),
    ],
)
def test_flags_are_spelled_for_the_version(project, trtexec, version, built, timed):
    options = 'fp16 = true\ncuda_graph = true\nworkspace = "4GiB"\nwarmup_time = "1s"\n'
    outcome = trtexec(options + "verbose = true\naverage_runs = 5", FAKE_TRTEXEC=version)
    assert outcome.code == 0, outcome.output
    (build,), (timing,) = (map(set, calls(project, flag)) for flag in ("--onnx", "--exportTimes"))
    assert built | {"--memPoolSize=workspace:4096", "--optShapes=x:4x64", "--verbose"} < build
    assert timed | {"--warmUp=1000", "--duration=3", "--shapes=x:4x64", "--avgRuns=5"} < timing
    metrics = outcome.only["metrics"]
    assert metrics["throughput"]["samples"] == [[4 * 500]], "trtexec counts batches"
    assert metrics["compute_time"]["samples"] == [[0.002] * 20]
    assert metrics["d2h_time"]["summary"]["p99"] == 0.0005


def test_a_dry_run_prints_the_commands_and_runs_nothing(project, trtexec):
    options = 'dry_run = true\nversion = "11.0"\nnsys = true\nsave_engine = "my.engine"\n'
    outcome = trtexec(options + 'env.CUDA_VISIBLE_DEVICES = "3"')
    _, build, timing = outcome.only["reason"].splitlines()
    assert build.split()[:2] == ["CUDA_VISIBLE_DEVICES=3", "bin/trtexec"]
    assert timing.split()[:3] == ["CUDA_VISIBLE_DEVICES=3", "nsys", "profile"]
    assert {"--noCudaGraph", "--loadEngine=my.engine"} < set(timing.split())
    assert (outcome.code, calls(project)) == (3, [])


@pytest.mark.parametrize(("key", "stage"), [("nsys", "timing"), ("nsys_build", "build")])
def test_a_profiled_run_keeps_no_figures(project, trtexec, monkeypatch, key, stage):
    project.write("bin/nsys", '#!/bin/sh\ntouch "${5#--output=}"; shift 5; exec "$@"').chmod(0o755)
    monkeypatch.setenv("PATH", str(project.root / "bin"), prepend=":")
    case = trtexec(f"{key} = true").only
    assert (case["status"], case["metrics"]) == ("skipped", {})
    assert list(project.root.parent.glob(f"cache/profiles/*-{stage}.nsys-rep"))


def test_a_run_that_is_not_what_was_asked_gives_no_number(trtexec):
    outcome = trtexec("cuda_graph = true", FAKE_WARNING="run without using CUDA graph")
    assert (outcome.code, "could not use" in outcome.only["reason"]) == (3, True)


@pytest.mark.parametrize(("error", "code"), [("0", 0), ("0.1", 1)])
def test_its_outputs_are_checked_against_another_engines(project, trtexec, error, code):
    outcome = trtexec('[engines.cpu]\nkind = "onnxruntime"', "check", FAKE_ERROR=error)
    assert outcome.code == code, outcome.output
    assert calls(project, "--loadInputs=x:")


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
    save_matmul(project.root / "my net; echo.onnx", ("batch", 64), scale=2.000001)
    outcome = project.perfsuite("compare", "main", "--head-env", "FAKE_MS=6", "--explain")
    assert "build variance is included" in outcome.output
    assert outcome.only["causes"][0]["name"] == "gemm"


def test_a_comparison_fails_where_its_outputs_changed(project, trtexec):
    trtexec()
    project.commit()
    outcome = project.perfsuite("compare", "main", "--head-env", "FAKE_ERROR=0.1")
    assert (outcome.code, outcome.only["verdict"]) == (1, "wrong"), outcome.output
