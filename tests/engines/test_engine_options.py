"""Options that single out components, keep files or mark calls, each by its effect."""

import os
from pathlib import Path

import numpy as np
import nvtx
import pytest
from support.jobs import diffusion, load, outputs, spec_of
from support.models import save_matmul

from perfsuite.errors import CaseError, MatrixError
from perfsuite.job import Job

pytestmark = [pytest.mark.engines, pytest.mark.filterwarnings("ignore")]
NET = {"kind": "onnx", "path": "net.onnx"}
LINEAR = {"kind": "python", "factory": "linear_layer:make"}


@pytest.fixture
def linear(project, monkeypatch):
    code = "import torch\ndef make(): return torch.nn.Linear(4, 4), torch.ones(2, 4)"
    project.write("linear_layer.py", code)
    monkeypatch.syspath_prepend(project.root)
    return lambda **engine: load(LINEAR, engine, project.root)


def test_compile_only_compiles_those_components(warm_project, monkeypatch):
    import torch

    graphs = []

    def compile_quickly(module, real=torch.compile, **_):
        graphs.append(module)
        return real(module, backend="eager", disable=True)

    monkeypatch.setattr(torch, "compile", compile_quickly)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(warm_project.root))
    engine = {"kind": "torch", "compile": True, "compile_only": "denoiser"}
    job = diffusion(engine, family="sana")
    assert {type(each.model).__name__ for each in graphs} == {"SanaTransformer2DModel"}
    assert [name for name, built in job.prepared["engine"].items() if built] == ["denoiser"]
    with pytest.raises(CaseError, match=r"names no component: 'denoser'. Did you mean 'denoiser'"):
        diffusion(engine | {"compile_only": "denoser"}, family="sana")


def test_torch_says_where_a_gpu_would_use_tf32():
    import torch

    from perfsuite.engines.torch import _uses_tf32

    layers = torch.nn.Conv1d(1, 1, 1), torch.nn.LSTM(1, 1), torch.nn.Linear(1, 1)
    assert list(map(_uses_tf32, layers)) == [True, True, False]


def test_iree_takes_a_dtype_by_component_and_keeps_the_mlir(linear, project):
    job = linear(kind="iree", dtype="fp32", dtypes={"model": "fp16"}, keep_mlir="kept\\the mlir")
    assert outputs(job)["output"].dtype == "float16"
    (kept,) = map(Path, job.details()["mlir"])
    assert kept.parent == project.root / "kept/the mlir"
    assert "torch.vtensor<[2,4],f16>" in kept.read_text()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"flags": "--no-such-flag"}, "refuses its `flags`.*no-such-flag"),
        ({"dtypes": {"unet": "fp16"}}, "dtypes names no component: 'unet'"),
    ],
)
def test_a_bad_iree_option_fails_before_the_export(linear, project, option, message):
    with pytest.raises(CaseError, match=message):
        linear(kind="iree", **option)
    assert not (project.root.parent / "cache/exports").exists()


@pytest.mark.parametrize(("version", "word"), [("3.10.0", "hip"), ("3.11.0", "rocm")])
def test_irees_flag_for_amd_is_that_of_its_version(monkeypatch, version, word):
    from perfsuite.engines.iree import IreeEngine, IreeOptions

    engine = IreeEngine(IreeOptions(target="hip", architecture="gfx942"), None)
    engine.review({})  # the installed compiler takes it
    monkeypatch.setattr("importlib.metadata.version", lambda _: version)
    assert f"--iree-{word}-target=gfx942" in engine._flags()


@pytest.mark.parametrize("io_binding", [False, True])
def test_nvtx_marks_each_call_of_a_session(project, monkeypatch, io_binding):
    save_matmul(project.root / "net.onnx")
    marks, annotate = [], nvtx.annotate
    monkeypatch.setattr(nvtx, "annotate", lambda label: marks.append(label) or annotate(label))
    job = load(NET, {"kind": "onnxruntime", "nvtx": True, "io_binding": io_binding}, project.root)
    job.call()
    job.call()
    assert marks == ["model", "model"]


def test_a_profiled_session_waits_for_each_kernel_and_replays_no_graph(project, monkeypatch):
    import onnxruntime

    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    spec = spec_of(NET, {"kind": "onnxruntime", "provider": "cuda", "cuda_graph": True})
    for profiling in (False, True):
        job = Job(spec | {"profiling": profiling}, print)
        assert ("CUDA_LAUNCH_BLOCKING" in os.environ) == profiling
        assert ("enable_cuda_graph" in job._engine._provider_options()) != profiling


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        ({"kind": "onnxruntime", "max_batch": 4}, "for the tensorrt provider"),
        ({"kind": "torch", "compile_only": "denoiser"}, "need compile = true"),
        ({"kind": "iree", "dtypes": {"denoiser": "bf16"}}, "float32 or float16"),
    ],
)
def test_options_that_would_do_nothing_are_refused_with_the_matrix(engine, message):
    with pytest.raises(MatrixError, match=message):
        spec_of(LINEAR, engine)


def test_bfloat16_is_bound_like_any_other_type_so_that_no_copy_is_timed(tmp_path):
    import onnx

    ends = [[onnx.helper.make_tensor_value_info(name, 16, [2])] for name in "xy"]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], "g", *ends)
    opsets = [onnx.helper.make_opsetid("", 17)]
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), tmp_path / "n.onnx"
    )
    engine = {"kind": "onnxruntime", "io_binding": True}
    job = load({"kind": "onnx", "path": "n.onnx"}, engine, tmp_path)
    assert type(job.call()).__name__ == "IOBinding"
    assert outputs(job, x=np.array([1.5, -2], "f"))["y"].tolist() == [1.5, -2]
