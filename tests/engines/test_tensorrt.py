"""The engine's logic, on stand-ins for TensorRT and CUDA."""

import gc
import sys

import numpy as np
import pytest
from onnx import helper, load_from_string
from support import fake_cuda, fake_tensorrt
from support.jobs import diffusion, load, outputs
from support.models import save_graph, save_matmul

from perfsuite.errors import CaseError
from perfsuite.verdict.agreement import Tolerances, agree

NET = {"kind": "onnx", "path": "net.onnx", "params": {"batch": 2}}


@pytest.fixture(params=["10.16.1", "11.4.0"])
def trt(request, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", fake_tensorrt)
    monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", fake_cuda)
    monkeypatch.setattr(fake_tensorrt, "__version__", request.param)
    fake_tensorrt._builds.clear()
    fake_cuda.reset()
    return fake_tensorrt


@pytest.fixture
def net(project, trt):
    save_matmul(project.root / "net.onnx", ("batch", 64))
    return lambda **options: load(NET, {"kind": "tensorrt", **options}, project.root)


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_it_computes_times_and_gives_everything_back(net, trt, cuda_graph):
    job = net(cuda_graph=cuda_graph)
    for value in (1, 3, 5):
        assert (outputs(job, x=np.full((2, 64), value, "f"))["y"] == 2 * value).all()
    assert len(fake_cuda.launches) == (2 if cuda_graph else 0)
    assert min(job.figures()["device_time"]) > 0
    job.close()
    assert (fake_cuda.memory, fake_cuda.handles) == ({}, {})
    gc.collect()
    assert not trt._contexts


def test_an_engine_is_built_once_for_its_model_options_and_gpu(net, trt, project, monkeypatch):
    first = net().details()["builds"]
    assert net(cuda_graph=True).details()["builds"] == first
    net(workspace="1GiB")
    save_matmul(project.root / "net.onnx", ("batch", 64), scale=3)
    net()
    assert [build["timings"] for build in trt._builds] == [b"", b"t", b"tt"]
    assert trt._builds[1]["workspace"] == 2**30
    monkeypatch.setenv("FAKE_GPU", "Another")
    net()
    assert trt._builds[3]["timings"] == b""


def test_profiles(net, trt):
    net()
    net(profile="dynamic", max_batch=8)
    static, dynamic = (build["shapes"]["x"] for build in trt._builds)
    assert (static, dynamic) == (((2, 64),) * 3, ((1, 64), (2, 64), (8, 64)))


def test_fp16_is_a_flag_on_10_and_a_converted_model_on_11(net, trt):
    job = net(fp16=True)
    (build,) = trt._builds
    converted = any(node.op_type == "Cast" for node in load_from_string(build["model"]).graph.node)
    assert (build["fp16"], converted) == (trt.__version__ < "11", trt.__version__ > "11")
    np.testing.assert_allclose(outputs(job)["y"], 2 * job.inputs()["x"]["array"], rtol=2e-3)


def test_failures_are_named(net, project, monkeypatch):
    with pytest.raises(CaseError, match=r"built for \[2, 64\]"):
        outputs(net(), x=np.zeros((3, 64), "f"))
    with pytest.raises(CaseError, match="cannot load the plugin"):
        net(plugins="net.onnx")
    monkeypatch.setenv("FAKE_GPU_BYTES", "1000")
    with pytest.raises(CaseError, match="cudaMalloc returned cudaErrorMemoryAllocation"):
        net()
    save_graph(
        project.root / "net.onnx", [helper.make_node("Celu", ["x"], ["y"])], {"x": ["batch"]}
    )
    with pytest.raises(CaseError, match="no importer for Celu"):
        net()


def test_a_saved_engine_is_a_workload(net):
    path = f"{net().prepared['engine']['model']['built']}/model.engine"
    saved = {"kind": "tensorrt", "path": path, "inputs": {"x": {"shape": [2, 64], "dist": "ones"}}}
    assert (outputs(load(saved, {"kind": "tensorrt"}))["y"] == 2).all()


@pytest.mark.filterwarnings("ignore")
def test_a_torch_module_gets_a_dynamic_batch(project, trt, monkeypatch):
    project.write(
        "linear.py", "import torch\ndef make(): return torch.nn.Linear(4, 4), torch.ones(2, 4)"
    )
    monkeypatch.syspath_prepend(project.root)
    engine = {"kind": "tensorrt", "profile": "dynamic", "max_batch": 6, "fp16": True}
    job = load({"kind": "python", "factory": "linear:make"}, engine)
    assert trt._builds[0]["shapes"] == {"input": ((1, 4), (2, 4), (6, 4))}
    assert outputs(job)["output"].dtype == "float16"


@pytest.mark.filterwarnings("ignore")
def test_a_pipeline_shares_one_scratch_allocation(trt, monkeypatch, tmp_path):
    from perfsuite.base.cache import Cache

    def fetch(self, kind, key, build, real=Cache.fetch):  # no false engine in the user's cache
        return real(Cache(tmp_path, self.emit) if kind == "engines" else self, kind, key, build)

    monkeypatch.setattr(Cache, "fetch", fetch)
    job = diffusion({"kind": "tensorrt", "cuda_graph": True}, family="sd15")
    assert agree(diffusion(family="sd15").trace(), job.trace(), Tolerances()).problem is None
    assert len({runner.context._scratch for runner in job._loaded.values()}) == 1
    job.close()
    assert fake_cuda.memory == {}
