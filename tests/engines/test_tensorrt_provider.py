"""What onnxruntime's TensorRT provider is asked for. Its CPU provider then does the work."""

import ctypes
import json
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support.jobs import load, outputs
from support.models import save_matmul

from perfsuite.errors import CaseError
from perfsuite.sdk.onnx_export import OVERFLOWS_FLOAT16

PROVIDER = "TensorrtExecutionProvider"
NET = {"kind": "onnx", "path": "net.onnx", "params": {"batch": 2}}


@pytest.fixture
def provider(project, monkeypatch):
    """Has `sessions`, the options and input shapes of each that was opened on the model."""
    state = SimpleNamespace(sessions=[], version=101601)

    class Session(ort.InferenceSession):
        def __init__(self, model, session_options, providers, enable_fallback):
            super().__init__(model, session_options, enable_fallback=enable_fallback)
            options = dict(providers)[PROVIDER]
            for key, value in options.items():
                if key.endswith("_enable") and value.lower() not in ("true", "false"):
                    raise RuntimeError(f"The value for the key '{key}' should be 'True' or 'False'")
            if isinstance(model, str):
                state.sessions.append((options, [each.shape for each in self.get_inputs()]))

        def get_providers(self):
            return [PROVIDER]

        def get_provider_graph_assignment_info(self):
            parts = super().get_provider_graph_assignment_info()
            return [SimpleNamespace(ep_name=PROVIDER, get_nodes=part.get_nodes) for part in parts]

    def library(name, *mode, real=ctypes.CDLL):
        is_tensorrt = name == "libnvinfer.so.10"
        return (
            SimpleNamespace(getInferLibVersion=lambda: state.version)
            if is_tensorrt
            else real(name, *mode)
        )

    import torch  # noqa: F401  # before CDLL is replaced

    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [PROVIDER, "CPUExecutionProvider"])
    monkeypatch.setattr(ctypes, "CDLL", library)
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    save_matmul(project.root / "net.onnx", ("batch", 64))
    engine = {"kind": "onnxruntime", "provider": "tensorrt", "io_binding": False}
    state.load = lambda workload=NET, **options: load(workload, engine | options, project.root)
    return state


def test_dynamic_axes_are_fixed_rather_than_profiled(provider):
    job = provider.load()
    assert outputs(job)["y"].shape == (2, 64)
    for options, shapes in provider.sessions:
        assert shapes == [[2, 64]]
        assert "profile" not in json.dumps(list(options))


def test_max_batch_profiles_the_batch_axis_alone(provider, project):
    save_matmul(project.root / "net.onnx", ("batch", "rows", 64))
    provider.load(NET | {"params": {"batch": 2, "rows": 5}}, max_batch=8)
    options, shapes = provider.sessions[-1]
    ends = [options[f"trt_profile_{end}_shapes"] for end in ("min", "opt", "max")]
    assert (ends, shapes) == (["x:1x5x64", "x:2x5x64", "x:8x5x64"], [["batch", 5, 64]])


def test_switches_are_spelled_as_words_and_set_the_tolerance(provider):
    assert provider.load().trace()["y"]["precision"] == "tfloat32"
    job = provider.load(provider_options={"trt_fp16_enable": True, "trt_min_subgraph_size": 1})
    options, _ = provider.sessions[-1]
    assert (options["trt_fp16_enable"], options["trt_min_subgraph_size"]) == ("True", "1")
    assert job.trace()["y"]["precision"] == "float16"
    with pytest.raises(CaseError, match=r"refuses its options: .*trt_fp16_enable"):
        provider.load(provider_options={"trt_fp16_enable": "yes"})


def test_fp16_follows_each_models_types(provider, project):
    path = project.root / "net.onnx"
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {OVERFLOWS_FLOAT16: "1"})
    onnx.save(model, path)
    provider.load(provider_options={"trt_fp16_enable": True})
    assert provider.sessions[-1][0]["trt_fp16_enable"] == "False"
    model.ClearField("metadata_props")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1, "float16"), "half"))
    onnx.save(model, path)
    provider.load()
    assert provider.sessions[-1][0]["trt_fp16_enable"] == "True"


def test_it_builds_once_for_each_version_and_plugin_and_under_a_lock(provider, project):
    project.write("a plugin.so", "one")
    builds = [provider.load(plugins="a plugin.so").details()["builds"] for _ in range(2)]
    (building, _), (loading, _), _ = provider.sessions
    assert loading["trt_extra_plugin_lib_paths"] == str(project.root / "a plugin.so")
    assert ".partial" in building["trt_engine_cache_path"], (
        "a cache entry, locked while it is filled"
    )
    assert "trt_timing_cache_path" in set(building) - set(loading)
    project.write("a plugin.so", "two")
    builds.append(provider.load(plugins="a plugin.so").details()["builds"])
    provider.version += 1
    builds.append(provider.load(plugins="a plugin.so").details()["builds"])
    assert [builds.index(each) for each in builds] == [0, 0, 2, 3]
