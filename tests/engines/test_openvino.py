import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper
from support import jobs
from support.models import save_graph, save_matmul
from support.project import GATE

from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.verdict.agreement import agree
from perfsuite.verdict.outputs import Limits

pytestmark = pytest.mark.engines

FILE = {"kind": "onnx", "path": "net.onnx"}
MATRIX = """
engines.ov = { kind = "openvino", threads = 1 }
workloads.net = { kind = "onnx", path = "net.onnx" }
[[matrix]]
workload = "net"
engine = "ov"
"""


@pytest.fixture(autouse=True)
def _sends_nothing(monkeypatch):
    """These tests load it in their own process, which has none of a worker's variables."""
    monkeypatch.setenv("OPENVINO_TELEMETRY_OPTOUT", "1")
    monkeypatch.setenv("CI", "true")


def load(root, workload=FILE, **options):
    return jobs.load(workload, {"kind": "openvino", **options}, root)


def test_axes_keep_their_names_and_outputs_theirs(tmp_path):
    nodes = [
        helper.make_node("Relu", ["x"], ["inner"]),
        helper.make_node("Identity", ["inner"], ["y"]),
    ]
    save_graph(tmp_path / "net.onnx", nodes, {"x": ("rows", 4), "unused": (1,)})
    job = load(tmp_path, FILE | {"params": {"rows": 3}}, precision="fp32")
    x = job.inputs()["x"]["array"]
    assert x.shape == (3, 4)
    np.testing.assert_equal(jobs.outputs(job), {"y": np.maximum(x, 0)})


def test_calls_that_overlap_each_get_their_own_outputs(tmp_path):
    save_matmul(tmp_path / "net.onnx", ("rows", 64))
    job = load(tmp_path, FILE | {"cycle": {"rows": [1, 50, 200]}}, precision="float32")
    alone = [job.outputs_at(n)["y"]["array"] for n in range(3)]
    calls = [job.checked_call(n % 3) for n in range(90)]
    with ThreadPoolExecutor(6, initializer=job.enter_thread) as pool:
        results = list(pool.map(lambda call: call(), calls))
    for n, result in enumerate(results):
        np.testing.assert_equal(job.outputs_of(result)["y"]["array"], alone[n % 3])


def test_the_tolerance_and_the_report_follow_a_precision_that_it_chose(tmp_path, monkeypatch):
    from support import bfloat16_cpu

    save_matmul(tmp_path / "net.onnx")
    exact = jobs.load(FILE, {"kind": "onnxruntime"}, tmp_path).trace()
    bfloat16_cpu.install(monkeypatch)
    chosen, told = load(tmp_path), load(tmp_path, precision="float32")
    assert [job.details()["precision"] for job in (chosen, told)] == ["bfloat16", "float32"]
    assert [any("chose bfloat16" in t for _, t in job.events) for job in (chosen, told)] == [1, 0]
    assert agree(exact, chosen.trace(), Limits()).problem is None
    as_if_exact = {"y": chosen.trace()["y"] | {"precision": "float32"}}
    assert "out of tolerance" in agree(exact, as_if_exact, Limits()).problem


def test_a_setting_that_it_would_change_is_refused(tmp_path, monkeypatch):
    from support import bfloat16_cpu

    save_matmul(tmp_path / "net.onnx")
    with pytest.raises(CaseError, match="would run 1 of the 4 streams"):
        load(tmp_path, streams=4, threads=1)
    bfloat16_cpu.install(monkeypatch)
    with pytest.raises(EngineUnavailableError, match=r"no float16 on this CPU.* in bfloat16"):
        load(tmp_path, precision="fp16")


def test_its_errors_are_in_plain_words(tmp_path):
    save_graph(tmp_path / "net.onnx", [helper.make_node("Unheard", ["x"], ["y"])], {"x": (1,)})
    with pytest.raises(CaseError, match=r"OpenVINO cannot load.*Unheard") as error:
        load(tmp_path)
    assert ".cpp" not in str(error.value)


def test_a_worker_gives_it_no_consent_to_send(project, tmp_path, monkeypatch):
    """With consent, it writes an id for this machine before it sends anything."""
    save_matmul(project.root / "net.onnx")
    project.matrix(MATRIX.replace("threads = 1", f'env.HOME = "{tmp_path / "home"}"'), defaults="")
    (tmp_path / "home").mkdir()
    kept = {k: v for k, v in os.environ.items() if k not in ("CI", "OPENVINO_TELEMETRY_OPTOUT")}
    kept["https_proxy"] = "http://127.0.0.1:0"  # so that nothing leaves, should this ever fail
    command = [sys.executable, "-m", "perfsuite", "check"]
    subprocess.run(command, cwd=project.root, env=kept, check=True, capture_output=True)
    assert not list((tmp_path / "home").glob("intel"))


def save_layers(project, *, inner=64, middle="Tanh"):
    draw = np.random.default_rng(0).standard_normal
    weights = {"a": np.eye(256, inner), "b": np.eye(inner, 256), "c": draw((256, 256))}
    weights["a"][:, 64:] = weights["b"][64:] = 0
    nodes = [
        helper.make_node("MatMul", ["x", "c"], ["h"], name="first"),
        helper.make_node(middle, ["h"], ["i"], name="middle"),
        helper.make_node("MatMul", ["i", "a"], ["j"], name="up"),
        helper.make_node("Relu", ["j"], ["k"], name="gate"),
        helper.make_node("MatMul", ["k", "b"], ["y"], name="down"),
    ]
    arrays = {name: each.astype("float32") for name, each in weights.items()}
    save_graph(project.root / "net.onnx", nodes, {"x": (512, 256)}, arrays)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "verdict", "names"),
    [
        ({"inner": 2048}, "regressed", {"up", "gate", "down", "y"}),
        ({"middle": "Sigmoid"}, "wrong", {"middle"}),
    ],
)
def test_explain_names_the_layer(project, change, verdict, names):
    save_layers(project)
    project.write("perfsuite.toml", MATRIX.replace("[[matrix]]", GATE + "[[matrix]]"))
    project.commit()
    save_layers(project, **change)
    case = project.perfsuite("compare", "main", "--explain").only
    assert case["verdict"] == verdict
    assert case["causes"][0]["name"] in names, case["causes"]
