"""Our exports, against TensorRT's operator table and the real CUDA provider's kernels."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support.jobs import load, outputs
from support.tensorrt_table import parser_errors

from perfsuite.engines.tensorrt.operators import refusals

pytestmark = pytest.mark.filterwarnings("ignore")
AWKWARD = """
import torch

class Awkward(torch.nn.Module):
    def forward(self, x, ids):
        left, right = x.chunk(2, dim=-1)
        pooled = torch.nn.functional.adaptive_avg_pool2d(left * right, 1)
        zero = x - x
        return pooled, zero / (zero + 1e-15), ids.int().argmax(-1), *x.unbind(1)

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
