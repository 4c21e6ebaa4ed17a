"""Every engine on a real NVIDIA GPU: `make test-gpu`."""

import os
import shutil
from importlib import metadata
from pathlib import Path

import pytest
from support.project import QUICK

from perfsuite.engines.ggml import LIBRARY_VARIABLE
from perfsuite.workloads.diffusion import families

pytestmark = pytest.mark.gpu
CUDA = "12" if any(metadata.distributions(name="tensorrt-cu12")) else "13"
ENGINES = {
    "torch": 'kind = "torch", device = "cuda"',
    "compiled": 'kind = "torch", device = "cuda", compile = true, compile_mode = "reduce-overhead"',
    "ort": 'kind = "onnxruntime", provider = "cuda", tunable_op = true',
    "ort-graph": 'kind = "onnxruntime", provider = "cuda", cuda_graph = true',
    "ort-trt": 'kind = "onnxruntime", provider = "tensorrt"',
    "trt": 'kind = "tensorrt", nvtx = true',
    "trt-graph": 'kind = "tensorrt", cuda_graph = true, fp16 = true',
    "trt11": f'kind = "tensorrt", fp16 = true, requires = "tensorrt-cu{CUDA}>=11,<12"',
    "trt-dynamic": 'kind = "tensorrt", profile = "dynamic", max_batch = 4',
    "trtexec": 'kind = "trtexec", fp16 = true, cuda_graph = true, duration = "1s"',
    "iree": 'kind = "iree", target = "cuda", architecture = "sm_80"',
}
FAMILIES = ["sd21", "sdxl", "sd3", "flux-dev", "sana", "upscaler"]
PIPELINE = 'kind = "diffusion", family = "sd15"'
NET = 'kind = "python", factory = "net:make"'
IDENTITIES = (
    (Path(__file__).parents[2] / "benchmarks/targets/identities.py").read_text()
    + """
def make():
    import os
    return identities(int(os.getenv("LAYERS", 4)), 128)
"""
)


@pytest.fixture
def run(warm_project):
    warm_project.write("net.py", IDENTITIES)

    def command(engine, workload, *arguments):
        warm_project.matrix(
            f'[engines]\ncpu = {{ kind = "torch" }}\ngpu = {{ {engine} }}\n'
            f"[workloads]\nw = {{ {workload} }}\n"
            '[[matrix]]\nworkload = "w"\nengine = "gpu"\nreference = "cpu"\nmin_time = "1s"\n'
            'threshold = "50%"',
            defaults=QUICK,
        )
        return warm_project.perfsuite(*arguments)

    return command


def test_doctor_finds_that_every_installed_engine_works(warm_project):
    outcome = warm_project.perfsuite("doctor", "--gpu")
    assert outcome.code == 0, outcome.output


@pytest.mark.parametrize("engine", ENGINES)
def test_outputs_agree_with_the_cpu(run, engine):
    if engine == "trtexec" and not shutil.which("trtexec"):
        pytest.skip("trtexec is not on PATH")
    outcome = run(ENGINES[engine], NET if engine == "trtexec" else PIPELINE, "check")
    assert outcome.code == 0, outcome.output


@pytest.mark.parametrize("engine", ENGINES)
def test_the_gpu_is_measured_and_a_slowdown_is_caught_and_explained(run, engine):
    if engine == "trtexec" and not shutil.which("trtexec"):
        pytest.skip("trtexec is not on PATH")
    case = run(ENGINES[engine], NET, "run").only
    assert case["status"] == "ok", case["reason"]
    assert case["metrics"]["gpu_memory"]["summary"]["max"] > 2**20
    assert case["details"]["gpu_driver"]
    assert ("device_time" in case["metrics"]) == (not engine.startswith(("ort", "trtexec", "iree")))
    slower = run(ENGINES[engine], NET, "compare", ".", "--head-env", "LAYERS=16", "--explain").only
    assert slower["verdict"] == "regressed", slower["reason"]
    assert bool(slower["causes"]) == (engine != "iree")  # which has no profiler


@pytest.mark.parametrize("family", FAMILIES)
def test_torch_runs_every_family_in_16_bits(run, family):
    dtype = "bf16" if families.FAMILIES[family].is_flow else "fp16"
    engine = f'{ENGINES["torch"]}, dtype = "{dtype}", channels_last = true, cudnn_benchmark = true'
    outcome = run(engine, f'kind = "diffusion", family = "{family}"', "check")
    assert outcome.code == 0, outcome.output


@pytest.mark.parametrize("family", [name for name in FAMILIES if families.FAMILIES[name].is_flow])
def test_torch_rollouts_agree_with_the_cpu(run, family):
    workload = f'kind = "diffusion", family = "{family}", solver = "flow"'
    outcome = run(ENGINES["torch"], workload, "check")
    assert outcome.code == 0, outcome.output


@pytest.mark.parametrize("family", ["sd15", "sd3", "flux-dev"])
def test_xformers_agrees_with_the_cpu(run, family):
    pytest.importorskip("xformers")
    engine = f'{ENGINES["torch"]}, dtype = "bf16", attention = "xformers"'
    outcome = run(engine, f'kind = "diffusion", family = "{family}"', "check")
    assert outcome.code == 0, outcome.output


def test_xformers_is_refused_where_it_would_change_the_model(run):
    pytest.importorskip("xformers")
    engine = f'{ENGINES["torch"]}, attention = "xformers"'
    case = run(engine, 'kind = "diffusion", family = "sana"', "run").only
    assert "linear attention" in case["reason"]
    assert not case["metrics"]


@pytest.mark.skipif(
    LIBRARY_VARIABLE not in os.environ, reason=f"{LIBRARY_VARIABLE} names no CUDA build"
)
@pytest.mark.parametrize("path", ["im2col", "direct"])
@pytest.mark.parametrize(
    "geometry",
    [
        'op = "conv2d", shape = [32, 32, 56, 56, 3, 3], padding = 1',
        'op = "conv3d", shape = [16, 16, 24, 24, 8, 3, 3, 3], padding = 1',
        'op = "conv3d", shape = [3, 4, 17, 12, 7, 3, 2, 3], batch = 2, stride = [2, 1, 1], '
        'values = "integers"',
    ],
    ids=["2d", "3d", "uneven"],
)
def test_ggml_is_right_and_measured(run, path, geometry):
    job = f'kind = "ggml", backend = "cuda", path = "{path}"', f'kind = "conv", {geometry}'
    outcome = run(*job, "check")
    assert outcome.code == 0, outcome.output
    assert {"latency", "gpu_memory", "compute_buffer"} <= set(run(*job, "run").only["metrics"])
