"""The engine's logic, on stand-ins for TensorRT and CUDA."""

import gc
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, load_from_string
from support import fake_cuda, fake_tensorrt
from support.jobs import diffusion, load, outputs
from support.models import save_graph, save_matmul

from perfsuite.errors import CaseError
from perfsuite.verdict.agreement import agree
from perfsuite.verdict.outputs import Limits

pytestmark = pytest.mark.engines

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


def test_refused_nodes_are_named_before_a_build(net, trt, project):
    nodes = [
        helper.make_node("SplitToSequence", ["x"], ["parts"], name="cut"),
        helper.make_node("SequenceAt", ["parts", "zero"], ["part"], name="pick"),
        helper.make_node("Neg", ["one"], ["axes"]),
        helper.make_node("ReduceSum", ["part", "axes"], ["y"], name="add up"),
    ]
    weights = {"zero": np.array(0), "one": np.array([1])}
    save_graph(project.root / "net.onnx", nodes, {"x": ["batch", 4]}, weights)
    with pytest.raises(CaseError) as raised:
        net()
    if trt.__version__ < "11":
        named = (
            "1 SplitToSequence (cut); 1 SequenceAt (pick); 1 ReduceSum with computed axes (add up)"
        )
    else:  # newer than the table, so its own parser decides
        named = "SplitToSequence: no importer; SequenceAt: no importer; ReduceSum: axes must be"
    assert named in str(raised.value)
    assert not trt._builds


def test_tf32_is_judged_as_such_unless_it_is_off(net, trt, monkeypatch):
    def precision(**options):
        return net(**options).trace()["y"]["precision"]

    assert (precision(), precision(tf32=False)) == ("tfloat32", "float32")
    assert [build["tf32"] for build in trt._builds] == [True, False]
    monkeypatch.setenv("FAKE_SM", "7")
    assert precision() == "float32"


def test_an_input_that_decides_a_shape_stays_on_the_host(project, trt):
    nodes = [helper.make_node("Reshape", ["x", "size"], ["y"])]
    save_graph(project.root / "net.onnx", nodes, {"x": [2, 6], "size": [2]})
    np.save(project.root / "size.npy", [4, 3])
    workload = {"kind": "onnx", "path": "net.onnx", "inputs": {"size": {"file": "size.npy"}}}
    job = load(workload, {"kind": "tensorrt", "cuda_graph": True}, project.root)
    x = np.arange(12, dtype="f").reshape(2, 6)
    assert outputs(job, x=x)["y"].tolist() == x.reshape(4, 3).tolist()
    with pytest.raises(CaseError, match=r"size decides a shape, and was built as \[4, 3\]"):
        outputs(job, size=np.array([3, 4]))


def test_fp16_reads_linked_weights_and_keeps_them_out_of_shape_inference(
    net, trt, project, monkeypatch
):
    """The Hub's cache is made of links, and inference takes 2 GB at most."""
    monkeypatch.setattr(trt, "__version__", "11.4.0")
    save_matmul(project.root / "net.onnx", ("batch", 64), save_as_external_data=True, location="w")
    (project.root / "w").symlink_to((project.root / "w").rename(project.root.parent / "blob"))
    sizes, infer = [], onnx.shape_inference.infer_shapes
    monkeypatch.setattr(
        onnx.shape_inference, "infer_shapes", lambda m: sizes.append(m.ByteSize()) or infer(m)
    )
    job = net(fp16=True)
    assert sizes[0] < 64 * 64
    np.testing.assert_allclose(outputs(job)["y"], 2 * job.inputs()["x"]["array"], rtol=2e-3)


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
    assert agree(diffusion(family="sd15").trace(), job.trace(), Limits()).problem is None
    assert len({runner.context._scratch for runner in job._loaded.values()}) == 1
    job.close()
    assert fake_cuda.memory == {}


def test_a_padded_tensor_is_refused_before_its_buffer_is_overrun(net, trt, monkeypatch):
    monkeypatch.setattr(trt, "_LAYOUT", "CHW16")
    with pytest.raises(CaseError, match="x has the padded format CHW16"):
        net()


def test_the_tolerance_follows_narrow_weights_behind_float32_ends(project, trt):
    nodes = [
        helper.make_node("Cast", ["w"], ["v"], to=1),
        helper.make_node("Mul", ["x", "v"], ["y"]),
    ]
    save_graph(project.root / "net.onnx", nodes, {"x": ("batch", 4)}, {"w": np.ones(4, "float16")})
    assert load(NET, {"kind": "tensorrt"}, project.root).trace()["y"]["precision"] == "float16"


def test_fp16_on_11_needs_no_onnxruntime(net, monkeypatch):
    for name in ("float16", "onnx_model"):
        monkeypatch.setitem(sys.modules, f"onnxruntime.transformers.{name}", None)
    assert net(fp16=True).trace()["y"]["precision"] == "float16"
