"""What trtexec is given and what is made of its answers, on the stand-in, in this process."""

import shutil

import numpy as np
import pytest
from onnx import helper
from support import jobs
from support.models import save_graph, save_matmul
from support.trtexec import calls, install

from perfsuite.errors import CaseError

pytestmark = pytest.mark.engines

NET = {"kind": "onnx", "path": "net.onnx", "params": {"batch": 8}}
SAVED = {"kind": "tensorrt", "path": "saved.engine"}


@pytest.fixture
def load(project, monkeypatch):
    install(project, monkeypatch)
    save_matmul(project.root / "net.onnx", (8, 64))

    def load(workload=None, **options):
        engine = {"kind": "trtexec", "program": "bin/trtexec", **options}
        return jobs.load(workload or {"kind": "onnx", "path": "net.onnx"}, engine, project.root)

    return load


def said(job, kind):
    return "\n".join(text for each, text in job.events if each == kind)


def precision(job):
    (leaf,) = job.outputs({}).values()
    return leaf["precision"]


@pytest.mark.parametrize("flag", ["--int8", "--bf16", "--fp8", "--best"])
def test_a_precision_flag_is_not_switched_off_by_strong_typing(project, load, flag):
    job = load(build_arguments=[flag])
    (build,) = calls(project, "--onnx")
    assert (flag in build, "--stronglyTyped" in build) == (True, False)
    assert precision(job) == "bfloat16"


@pytest.mark.parametrize(("tf32", "judged_as"), [(True, "tfloat32"), (False, "float32")])
def test_tf32_is_judged_as_such_or_switched_off(project, load, tf32, judged_as):
    job = load(tf32=tf32)
    (build,) = calls(project, "--onnx")
    assert ("--noTF32" not in build, precision(job)) == (tf32, judged_as)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"arguments": ["--explicitBatch"]}, "Unknown option: --explicitBatch"),
        ({"build_arguments": ["--builderOptimizationLevel=high"]}, "refuses the options"),
        ({"build_arguments": ["--stronglyTyped", "--int8"]}, "Disabling BuilderFlag::kINT8"),
        ({"arguments": ["--int8"]}, "no effect in arguments. Move it to build_arguments"),
        ({"build_arguments": ["--iterations=5"]}, "Move it to arguments"),
        ({"arguments": ["--duration=1"]}, "Set `duration` instead"),
        ({"arguments": ["--iterations 5"]}, "Write each like"),
        ({"arguments": ["--avgRuns=2"], "average_runs": 3}, "comes from `average_runs`"),
        ({"save_engine": "net.onnx"}, r"Use \.engine"),
        ({"log_folder": "net.onnx/logs"}, "log_folder needs the folder"),
    ],
    ids=str,
)
def test_a_bad_option_is_refused_before_the_build(project, load, options, complaint):
    with pytest.raises(CaseError, match=complaint):
        load(**options)
    assert not calls(project, "--onnx")


def test_nodes_that_tensorrt_refuses_are_named_before_the_build(project, load):
    save_graph(project.root / "net.onnx", [helper.make_node("Det", ["x"], ["y"])], {"x": (4, 4)})
    with pytest.raises(CaseError, match=r"TensorRT refuses these nodes .*Det"):
        load()
    assert not calls(project, "--onnx")


def test_a_flag_for_a_mode_counts_as_its_key(project, load):
    job = load(arguments=["--useCudaGraph", "--noDataTransfers", "--dumpProfile"])
    assert set(job.figures()) == {"latency", "compute_time", "throughput", "model_size"}
    (timing,) = calls(project, "--exportTimes")
    assert (timing.count("--useCudaGraph"), "--separateProfileRun" in timing) == (1, True)


def test_a_saved_engines_static_batch_counts_in_its_throughput(load):
    load(save_engine="saved.engine")
    assert load(SAVED).facts()["items"] == 8


def test_a_saved_engines_dynamic_axes_are_never_made_1(project, load):
    save_matmul(project.root / "net.onnx", ("batch", 64))
    load(NET, profile="dynamic", max_batch=16, save_engine="saved.engine")
    with pytest.raises(CaseError, match=r"dynamic axes of input 'x' to 1. Set inputs.x.shape"):
        load(SAVED)
    assert load(SAVED | {"inputs": {"x": {"shape": [12, 64]}}}).facts()["items"] == 12


def test_a_shape_that_a_static_engine_would_ignore_is_refused(load):
    load(save_engine="saved.engine")
    with pytest.raises(CaseError, match=r"\[2, 64\] in the workload, but trtexec runs it as \[8,"):
        load(SAVED | {"inputs": {"x": {"shape": [2, 64]}}})


@pytest.mark.parametrize("version", ["8601", "101601", "110100"])
def test_it_runs_on_our_inputs_and_gives_exact_outputs(project, load, monkeypatch, version):
    monkeypatch.setenv("FAKE_TRTEXEC", version)
    job, x = load(), np.random.default_rng(0).normal(size=(8, 64)).astype("float32")
    assert np.array_equal(jobs.outputs(job, x=x)["y"], 2 * x)
    job.figures()
    (timing,) = calls(project, "--exportTimes")
    assert any(each.startswith("--loadInputs=x:") for each in timing)


def test_awkward_names_integers_and_scalars_pass_both_ways(project, load):
    nodes = [
        helper.make_node("Cast", ["size"], ["count"], to=1),
        helper.make_node("Mul", ["in:0", "count"], ["product"]),
        helper.make_node("ReduceSum", ["product"], ["y"], keepdims=0),
    ]
    save_graph(project.root / "net.onnx", nodes, {"in:0": (2, 3), "size": (2, 3)})
    given = {"in:0": np.full((2, 3), 0.5, "float32"), "size": np.full((2, 3), 1000)}
    assert jobs.outputs(load(), **given) == {"y": 3000}


def test_reordered_outputs_are_read_from_the_export(load):
    job, x = load(build_arguments=["--outputIOFormats=fp32:hwc"]), np.ones((8, 64), "float32") / 3
    assert jobs.outputs(job, x=x)["y"] == pytest.approx(2 * x, rel=1e-5)


def test_logs_are_shown_and_kept_even_of_a_cached_build(project, load):
    assert "RUNNING" not in said(load(), "progress")
    job = load(show_log=True, log_folder="logs")
    job.figures()
    assert "Throughput: 500 qps" in said(job, "progress")
    assert len(calls(project, "--onnx")) == 1
    for stage in ("build", "timing"):
        (log,) = project.root.glob(f"logs/net-*-{stage}.log")
        assert "&&&& PASSED" in log.read_text()


@pytest.mark.parametrize(
    ("options", "shown"), [({"verbose": True}, "[V]"), ({"average_runs": 7}, "Average on 7 runs")]
)
def test_verbose_and_average_runs_show_what_they_add(load, options, shown):
    job = load(**options)
    job.figures()
    assert shown in said(job, "progress")


def test_each_build_is_saved_under_its_own_name_in_a_folder(project, load):
    load(save_engine="engines/")
    shutil.rmtree(project.root / "engines")
    for tf32 in (True, False):
        load(save_engine="engines/", tf32=tf32)
    assert len(list(project.root.glob("engines/net-*.engine"))) == 2
