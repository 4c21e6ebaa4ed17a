"""The nodes that users are told TensorRT will refuse, against the stand-in's own table."""

import onnx
import pytest
from onnx import helper, parser
from support.tensorrt_table import TYPES

from perfsuite.engines.tensorrt.operators import refusals

NEWEST_OPSET = 24


def refused(body, inputs="float[2,2] x", functions=""):
    header = '<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1, "own": 1]>'
    text = f"{header} g ({inputs}) => (float y) <int64[1] one = {{1}}> {{ {body} }} {functions}"
    return [phrase.partition(" (")[0] for phrase in refusals(parser.parse_model(text))]


def test_every_standard_operator_is_either_taken_or_named():
    schemas = onnx.defs.get_all_schemas_with_history()
    for kind in {s.name for s in schemas if not s.domain and s.since_version <= NEWEST_OPSET}:
        graph = helper.make_graph([helper.make_node(kind, ["x"], ["y"])], "g", [], [])
        assert bool(refusals(helper.make_model(graph))) == (kind not in TYPES), kind


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = ReduceMean(x, one)", []),
        ("a = Constant<value_ints = [1]>() y = ReduceMean(x, a)", []),
        ("a = Identity(one) y = ReduceMean(x, a)", ["1 ReduceMean with computed axes"]),
        ("y, i = MaxPool<kernel_shape = [2]>(x)", ["1 MaxPool with more than one output"]),
        ("y = AveragePool<dilations = [1, 2]>(x)", ["1 AveragePool with dilations"]),
        ("y = AveragePool<dilations = [1, 1]>(x)", []),
        ("y = Resize<antialias = 1>(x)", ["1 Resize with that antialias"]),
        ('y = ScatterND<reduction = "add">(x, one, x)', ["1 ScatterND with that reduction"]),
        ("a = Det(x) y = Det(a)", ["2 Det"]),
        ("y = com.microsoft.BiasGelu(x, x)", ["1 com.microsoft.BiasGelu"]),
        ("y = com.microsoft.Gelu(x)", []),
        ("y = own.EfficientNMS_TRT(x)", []),
        (
            "a = Neg(one) y = If(x) <then_branch = t () => (float b) { b = ReduceSum(x, a) },"
            " else_branch = e () => (float c) { c = Unique(x) }>",
            ["1 ReduceSum with computed axes", "1 Unique"],
        ),
    ],
)
def test_restrictions(body, expected):
    assert refused(body) == expected


def test_axes_that_are_an_input_and_nodes_within_functions():
    assert refused("y = ReduceMax(x, a)", "float[2] x, int64[1] a") == [
        "1 ReduceMax with computed axes"
    ]
    function = (
        '<domain: "own", opset_import: ["": 20]> f (p, q) => (r) { s = Det(p) r = ReduceSum(s, q) }'
    )
    assert refused("y = own.f(x, one)", functions=function) == ["1 Det"]
