"""Our exports, against TensorRT's operator table and the real CUDA provider's kernels."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import gpu_provider
from support.jobs import load, outputs, spec_of
from support.tensorrt_table import parser_errors

from perfsuite.engines.tensorrt.operators import refusals
from perfsuite.job import Job
from perfsuite.matrix.load import load_matrix
from perfsuite.sdk import as_onnx, export_onnx

pytestmark = [pytest.mark.engines, pytest.mark.filterwarnings("ignore")]
ROOT = Path(__file__).parents[2]
AWKWARD = """
import torch

class Awkward(torch.nn.Module):
    def forward(self, x, ids):
        left, right = x.chunk(2, dim=-1)
        pooled = torch.nn.functional.adaptive_avg_pool2d(left * right, 1)
        zero = x - x
        joined = torch.cat([x.half(), x]), torch.stack([ids, ids.int()])
        return *joined, pooled, zero / (zero + 1e-15), ids.int().argmax(-1), *x.unbind(1)

def make():
    ids = torch.tensor([[2**30, 2**30 + 1], [5, 4]])
    return Awkward(), (torch.arange(48.0).reshape(2, 3, 2, 4), ids)
"""


@pytest.mark.parametrize("opset", [None, 17])
def test_an_export_has_no_sequence_or_computed_axes_and_keeps_its_arithmetic(
    project, monkeypatch, opset
):
    project.write("awkward.py", AWKWARD)
    monkeypatch.syspath_prepend(project.root)
    workload = {"kind": "python", "factory": "awkward:make"}
    job = load(workload, {"kind": "onnxruntime", "opset": opset})
    model = onnx.load(Path(job.prepared["engine"]["model"]["export"], "model.onnx"))
    assert (parser_errors(model), refusals(model)) == ([], [])
    expected = outputs(load(workload, {"kind": "torch"}))
    for name, array in outputs(job).items():
        np.testing.assert_array_equal(array, expected[name])


def exports_of_the_matrices():
    """By what decides the graph: each workload, at tiny size, with the engine's own cast."""
    found = {}
    for path in (ROOT / "perfsuite.toml", ROOT / "gpu/perfsuite.toml"):
        for case in load_matrix(path).cases:
            kind, own = case.engine.kind, dict(case.workload.options)
            if kind in ("onnxruntime", "tensorrt", "trtexec"):
                for key in ("weights", "solver"):
                    own.pop(key, None)
                if own.get("dtype") == "float32":
                    del own["dtype"]
                cast = "float16" if case.engine.options.get("fp16") else None
                workload = {"kind": case.workload.kind, **own}
                name = "-".join(map(str, filter(None, [*own.values(), cast]))).replace(" ", "")
                found[name] = pytest.param(workload, cast, id=name)
    return list(found.values())


def exported_files(workload, cast):
    job = Job(spec_of(workload, {"kind": "onnxruntime"}), lambda *_: None)
    for component in job._workload.components(job._workload.prepare()).values():
        prepared = export_onnx(component, job._workload.context, opset=None, dtype=cast)
        yield as_onnx(component, prepared).path


@pytest.mark.slow
@pytest.mark.parametrize(("workload", "cast"), exports_of_the_matrices())
def test_tensorrt_and_the_cuda_provider_take_every_export_whole(workload, cast):
    import torch

    with torch.inference_mode(False):
        paths = list(exported_files(workload, cast))
    for path in paths:
        model = onnx.load(path, load_external_data=False)
        assert (parser_errors(model), refusals(model)) == ([], []), path
    if workload.get("dtype") != "bfloat16":  # which only TensorRT is given
        assert gpu_provider.left_on_the_cpu(paths) == [[]] * len(paths)
