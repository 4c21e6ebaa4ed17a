"""The vendors' real packages, on a machine without a GPU."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.models import save_matmul

import perfsuite
from perfsuite.host.gpu.devices import all_gpus

PACKAGE = Path(perfsuite.__file__).parent
NET = '[workloads.net]\nkind = "onnx"\npath = "net.onnx"\n[[matrix]]\nworkload = "net"\n'
NO_GPU = "env.CUDA_VISIBLE_DEVICES = ''"
STUBBED = [
    "createInferBuilder_INTERNAL",
    "createInferRefitter_INTERNAL",
    "createInferRuntime_INTERNAL",
    "createNvOnnxParser_INTERNAL",
    "createNvOnnxParserRefitter_INTERNAL",
    "getBuilderPluginRegistry",
    "getPluginRegistry",
    "getNvOnnxParserVersion",
    "initLibNvInferPlugins",
]
DESCRIBE = """
import json, tensorrt_bindings as trt
def members(owner): return {n: getattr(owner, n, None).__doc__ or "" for n in dir(owner)}
classes = {n: members(v) for n in dir(trt) if isinstance(v := getattr(trt, n), type)}
print(json.dumps({"": members(trt), **classes}))
"""


def sources(folder):
    return "".join(path.read_text() for path in (PACKAGE / folder).glob("*.py"))


@pytest.fixture(params=["10.16.1", "11.4.0"])
def bindings(request, tmp_path):
    """Every class's members with their docstrings. They import against empty libraries."""
    requirement, major = f"tensorrt-cu13-bindings=={request.param}.*", request.param[:2]
    install = ["install", "-q", "--no-deps", "--target", tmp_path, requirement]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    stub = "".join(f"void {name}(void) {{}}\n" for name in STUBBED)
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        build = ["cc", "-shared", "-xc", "-", "-o", tmp_path / f"lib{name}.so.{major}"]
        subprocess.run(build, input=stub, text=True, check=True)
    env = {"PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path)}
    return major, json.loads(subprocess.check_output([sys.executable, "-c", DESCRIBE], env=env))


@pytest.mark.slow
def test_the_stand_in_and_the_engine_use_real_names_and_signatures(bindings):
    """The engine's tests run every call through the stand-in, so its signatures are the calls'."""
    from support import fake_tensorrt

    major, real = bindings
    only_on_10 = {"FP16", "STRONGLY_TYPED", "NetworkDefinitionCreationFlag"}
    for owner, member in re.findall(
        r"\b_?trt\.(\w+)(?:\.([A-Z]\w+))?", sources("engines/tensorrt")
    ):
        if major == "10" or only_on_10.isdisjoint({owner, member}):
            assert owner in real[""]
            assert not member or member in real[owner]
    assert {"FLOAT", "HALF", "BF16", "INT64", "itemsize", "name"} <= set(real["DataType"])
    assert {"name", "is_shape_tensor"} <= set(real["ITensor"])
    checked = 0
    for node in ast.parse(Path(fake_tensorrt.__file__).read_text()).body:
        owner, members = (node.name, node.body) if isinstance(node, ast.ClassDef) else ("", [node])
        for member in members:
            if owner and isinstance(member, ast.Assign):
                assert member.targets[0].id in real[owner]
            elif isinstance(member, ast.FunctionDef) and is_public(owner, member.name):
                ours = [argument.arg for argument in member.args.args]
                overloads = signatures(real[owner][member.name], member.name)
                assert any(fits(ours, theirs) for theirs in overloads), (member.name, overloads)
                checked += 1
    assert checked > 25


def is_public(owner, name):
    constructed = owner in ("Logger", "Builder", "OnnxParser", "Runtime", "IProfiler")
    return not name.startswith("_") or (name == "__init__" and constructed)


def signatures(docstring, name):
    """For each overload, whether each parameter has a default, by name."""
    return [
        {key: "=" in rest for key, rest in re.findall(r"(\w+): ((?:(?!, \w+: ).)*)", parameters)}
        for parameters in re.findall(rf"^\s*(?:\d\. )?{name}\((.*)\) ->", docstring, re.MULTILINE)
    ]


def fits(ours, theirs):
    return list(theirs)[: len(ours)] == ours and all(list(theirs.values())[len(ours) :])


def test_every_cuda_call_exists_with_that_many_arguments():
    import inspect

    from cuda.bindings import runtime
    from support import fake_cuda

    used = set(re.findall(r'"(cuda(?!Error)[A-Z]\w+)"', sources("engines/tensorrt")))
    assert len(used) > 15
    for name in used:
        ours, theirs = (inspect.signature(getattr(each, name)) for each in (fake_cuda, runtime))
        assert len(ours.parameters) == len(theirs.parameters), name
    assert runtime.cudaMemcpyKind.cudaMemcpyDefault == fake_cuda.cudaMemcpyKind.cudaMemcpyDefault
    assert runtime.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal == 1


def test_every_nvml_name_exists():
    import pynvml

    used = set(re.findall(r"\.(nvml[A-Z]\w+|NVMLError)", sources("host/gpu")))
    assert len(used) > 8
    assert used <= set(dir(pynvml))


def test_without_a_gpu_cuda_and_the_monitors_give_one_line(project):
    save_matmul(project.root / "net.onnx")
    project.matrix(f'[engines.trt]\nkind = "tensorrt"\n{NO_GPU}\n{NET}engine = "trt"')
    outcome = project.perfsuite("run")
    assert (outcome.code, outcome.only["metrics"]) == (3, {})
    assert re.fullmatch("CUDA finds no GPU.*", outcome.only["reason"])
    for vendor, device in (("nvidia", "/dev/nvidiactl"), ("amd", "/dev/kfd")):
        if not Path(device).exists():
            assert re.fullmatch(r"\w+ sees no GPU: .+", all_gpus(vendor))


@pytest.mark.slow
def test_the_real_onnxruntime_gpu_gives_an_error_and_no_number(warm_project):
    save_matmul(warm_project.root / "net.onnx")
    engines = "".join(
        f'[engines.{name}]\nkind = "onnxruntime"\nprovider = "{name}"\n{NO_GPU}\n'
        'requires = "onnxruntime-gpu==1.32.0"\n'
        for name in ("cuda", "tensorrt", "cpu")
    )
    warm_project.matrix(f'{engines}{NET}engine = ["cuda", "tensorrt", "cpu"]')
    outcome = warm_project.perfsuite("run")
    *on_gpu, on_cpu = outcome.cases.values()
    assert (outcome.code, on_cpu["details"]["nodes"]) == (3, {"CPUExecutionProvider": 1})
    for case in on_gpu:
        assert (case["status"], case["metrics"]) == ("error", {})
        assert "start" in case["reason"], "this wheel lists the provider, which must fail to start"
