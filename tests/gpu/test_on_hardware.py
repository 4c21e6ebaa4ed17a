"""What the stand-ins cover, on a real NVIDIA GPU: `make test-gpu`."""

import shutil

import pytest
from support.project import QUICK

from perfsuite.runner.gpu.devices import all_gpus

pytestmark = pytest.mark.gpu
ENGINES = {
    "torch": 'kind = "torch", device = "cuda"',
    "compiled": 'kind = "torch", device = "cuda", compile = true, compile_mode = "reduce-overhead"',
    "ort": 'kind = "onnxruntime", provider = "cuda", tunable_op = true',
    "ort-graph": 'kind = "onnxruntime", provider = "cuda", cuda_graph = true',
    "ort-trt": 'kind = "onnxruntime", provider = "tensorrt", requires = "tensorrt-cu13>=10,<11"',
    "trt": 'kind = "tensorrt", nvtx = true',
    "trt-graph": 'kind = "tensorrt", cuda_graph = true, fp16 = true',
    "trt10": 'kind = "tensorrt", fp16 = true, requires = "tensorrt-cu13>=10,<11"',
    "trt-dynamic": 'kind = "tensorrt", profile = "dynamic", max_batch = 4',
    "trtexec": 'kind = "trtexec", fp16 = true, cuda_graph = true, duration = "1s"',
}
CALLED = [name for name in ENGINES if name != "trtexec"]
PIPELINE = 'kind = "diffusion", family = "sd15"'
NET = 'kind = "python", factory = "net:make"'
IDENTITIES = """
import os, torch

def make():
    nn, count = torch.nn, int(os.getenv("LAYERS", 4))
    layers = [nn.Conv2d(128, 128, 3, 1, 1, bias=False) for _ in range(count)]
    for layer in layers:
        torch.nn.init.dirac_(layer.weight)
    return nn.Sequential(*layers), torch.rand(2, 128, 128, 128, generator=torch.manual_seed(0))
"""


@pytest.fixture
def run(warm_project):
    assert not isinstance(gpus := all_gpus("nvidia"), str), gpus
    warm_project.write("net.py", IDENTITIES)

    def command(engine, workload, *arguments):
        # TF32, which GPUs use for float32 by default, keeps 10 bits.
        warm_project.matrix(
            f'[engines]\ncpu = {{ kind = "torch" }}\ngpu = {{ {ENGINES[engine]} }}\n'
            f"[workloads]\nw = {{ {workload} }}\n"
            '[[matrix]]\nworkload = "w"\nengine = "gpu"\nreference = "cpu"\nmin_time = "1s"\n'
            'threshold = "50%"\ntolerance = { rtol = 1e-2, psnr = 30, ssim = 0.95 }',
            defaults=QUICK,
        )
        return warm_project.perfsuite(*arguments)

    return command


@pytest.mark.parametrize("engine", CALLED)
def test_outputs_agree_with_the_cpu(run, engine):
    # onnxruntime's CUDA graph needs every node on the GPU, which the pipeline does not promise.
    outcome = run(engine, NET if engine == "ort-graph" else PIPELINE, "check")
    assert outcome.code == 0, outcome.output


@pytest.mark.parametrize("engine", ENGINES)
def test_the_gpu_is_measured_and_a_slowdown_is_caught_and_explained(run, engine):
    if engine == "trtexec" and not shutil.which("trtexec"):
        pytest.skip("trtexec is not on PATH")
    case = run(engine, NET, "run").only
    assert case["status"] == "ok", case["reason"]
    assert case["metrics"]["gpu_memory"]["summary"]["max"] > 2**20
    assert case["details"]["gpu_driver"]
    assert ("device_time" in case["metrics"]) == (not engine.startswith(("ort", "trtexec")))
    slower = run(engine, NET, "compare", ".", "--head-env", "LAYERS=16", "--explain").only
    assert slower["verdict"] == "regressed", slower["reason"]
    assert slower["causes"]
