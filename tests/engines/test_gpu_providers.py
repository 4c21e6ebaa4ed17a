"""onnxruntime's real GPU providers, as far as they go without a GPU."""

import numpy as np
import pytest
from onnx import helper
from support import gpu_provider
from support.jobs import spec_of
from support.models import save_graph, save_matmul

pytestmark = pytest.mark.slow
CUDA = {"provider": "cuda"}
CASES = {
    "plain": ("net", CUDA),
    "exact": ("net", CUDA | {"provider_options": {"use_tf32": False}}),
    "every switch": ("net", CUDA | {"cuda_graph": True, "tunable_op": True}),
    "misspelt": ("net", CUDA | {"provider_options": {"use_tf3": False}}),
    "split": ("split", CUDA),
    "accepted": ("split", CUDA | {"cpu_operators": "SplitToSequence"}),
    "shapes": ("shapes", CUDA),
    "beside shapes": ("beside", CUDA),
}


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    root, node = tmp_path_factory.mktemp("models"), helper.make_node
    save_matmul(root / "net.onnx")
    split = [node("SplitToSequence", ["x"], ["parts"]), node("SequenceAt", ["parts", "0"], ["p"])]
    save_graph(
        root / "split.onnx", [*split, node("Relu", ["p"], ["y"])], {"x": [2, 4]}, {"0": np.array(0)}
    )
    shapes = [
        node("Shape", ["x"], ["s"]),
        node("Mul", ["s", "2"], ["t"]),
        node("Reshape", ["x", "t"], ["y"]),
    ]
    save_graph(root / "shapes.onnx", shapes, {"x": ["batch", 4]}, {"2": np.array([4, -1])})
    # CUDA takes no strings, so these nodes stay on the CPU, and they get the call's data.
    on_text = [
        node("Cast", ["x"], ["text"], to=8),
        node("Transpose", ["text"], ["turned"]),
        node("Cast", ["turned"], ["z"], to=1),
        *shapes[:2],
        node("Reshape", ["z", "t"], ["y"]),
    ]
    save_graph(root / "beside.onnx", on_text, {"x": ["batch", 4]}, {"2": np.array([4, -1])})
    specs = [
        spec_of({"kind": "onnx", "path": f"{model}.onnx"}, {"kind": "onnxruntime", **engine}, root)
        for model, engine in CASES.values()
    ]
    return dict(zip(CASES, gpu_provider.load_on_gpu(specs), strict=True))


def test_cuda_libraries_are_found_in_another_folder_than_onnxruntime(loaded):
    assert loaded["plain"]["nodes"] == {"CUDAExecutionProvider": 1}
    assert loaded["every switch"]["nodes"] == {"CUDAExecutionProvider": 1}


def test_tf32_is_judged_as_such_unless_it_is_off(loaded):
    assert (loaded["plain"]["precision"], loaded["exact"]["precision"]) == ("tfloat32", "float32")


def test_a_bad_option_is_no_missing_device_at_which_an_optional_engine_would_skip(loaded):
    assert loaded["misspelt"]["category"] == "error"
    assert loaded["misspelt"]["error"].endswith('Unknown provider option: "use_tf3".')


def test_work_that_is_left_on_the_cpu_fails_until_it_is_accepted(loaded):
    assert "on the CPU: 1 SplitToSequence" in loaded["split"]["error"]
    assert 'cpu_operators = ["SplitToSequence"]' in loaded["split"]["error"]
    assert "1 SplitToSequence to CPUExecutionProvider" in loaded["accepted"]["notes"][-1]


def test_arithmetic_on_shapes_is_only_named(loaded):
    assert "1 Mul to CPUExecutionProvider" in loaded["shapes"]["notes"][0]


def test_a_shape_elsewhere_excuses_no_work_on_data(loaded):
    left = loaded["beside shapes"]["error"].partition(". If")[0]
    assert ("Cast" in left, "Mul" in left) == (True, False)


def test_the_tensorrt_provider_takes_our_spelling_of_every_switch(warm_project):
    """It reads its options before it asks for a builder, and there the hollow TensorRT ends it."""
    script = """
        import onnxruntime as ort, re, pathlib
        from perfsuite.engines.onnxruntime import cuda_libraries, tensorrt_provider as ours
        cuda_libraries.preload(ort)
        assert ours._load_tensorrt(ort) == "10.16.1"
        binary = next(pathlib.Path(ort.__file__).parent.glob("capi/*pybind11*.so")).read_bytes()
        switches = re.findall(rb"key '(trt_[a-z0-9_]+)' should be 'True' or 'False'", binary)
        assert len(switches) >= 20
        options = ours._spelled({name.decode(): "0" for name in switches})
        options |= ours._profile_options({"x": ((1, 64), (2, 64), (3, 64))})
        providers = [("TensorrtExecutionProvider", options)]
        ort.InferenceSession("net.onnx", providers=providers, enable_fallback=False)
    """
    save_matmul(warm_project.root / "net.onnx", ("batch", 64))
    warm_project.write("options.py", script)
    env = dict(gpu_provider.variables())
    env["PYTHONPATH"] += ":."
    assert (
        "asked for a builder" in warm_project.finish(warm_project.start("options", env=env)).output
    )
