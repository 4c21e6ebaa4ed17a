"""The ONNX nodes that TensorRT's parser refuses, by onnx-tensorrt's tables for 10.16 and 11.1.

The parser stops at the first, and only after any earlier component has been built.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from perfsuite.engines.onnx_graph import graphs

NEWEST_TABLE = (11, 1)

_ABSENT = """
    AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im
    Compress ConcatFromSequence ConvInteger DFT Det DynamicQuantizeLinear ImageDecoder MatMulInteger
    MaxRoiPool MaxUnpool MelWeightMatrix Multinomial NegativeLogLikelihoodLoss Optional
    OptionalGetElement OptionalHasElement QLinearConv QLinearMatMul RegexFullMatch SequenceAt
    SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap
    SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer StringSplit
    TfIdfVectorizer Unique
"""
_UNSUPPORTED = frozenset(_ABSENT.split())
# Other unknown operators may be TensorRT's own plugins, which only its registry can tell.
_OTHER_RUNTIMES = ("com.microsoft", "com.microsoft.nchwc", "ai.onnx.ml", "org.pytorch.aten")
_ONE_OUTPUT = ("Attention", "BatchNormalization", "LayerNormalization", "MaxPool")
_POOLS = ("AveragePool", "LpPool", "MaxPool")
_CONSTANT_INPUTS = {"Dropout": {2: "training_mode"}, "STFT": {1: "frame_step", 2: "window"}}
# The only values that it takes for these attributes.
_ATTRIBUTES: dict[str, dict[str, tuple[object, ...]]] = {
    "Attention": {"qk_matmul_output_mode": (0,), "softcap": (0,)},
    "BatchNormalization": {"training_mode": (0,)},
    "Constant": {"sparse_value": (), "value_string": (), "value_strings": ()},
    "LSTM": {"input_forget": (0,), "layout": (0,)},
    "Resize": {
        "antialias": (0,),
        "keep_aspect_ratio_policy": (b"stretch",),
        "coordinate_transformation_mode": (
            *(b"align_corners", b"asymmetric", b"half_pixel"),
            *(b"pytorch_half_pixel", b"tf_half_pixel_for_nn"),
        ),
    },
    "ScatterND": {"reduction": (b"none",)},
}
_NAMES_SHOWN = 3


def refusals(model: Any) -> list[str]:
    """A phrase for each kind of node that is refused, with the first few of their names."""
    found = defaultdict(list)
    for outer in (model.graph, *model.functions):
        scopes = list(graphs(outer))
        nodes = [node for graph in scopes for node in graph.node]
        computed = {name for node in nodes if node.op_type != "Constant" for name in node.output}
        if outer is model.graph:  # a function's inputs may be constants where it is called
            weights = {tensor.name for tensor in outer.initializer}
            computed |= {each.name for each in outer.input} - weights
        computed.discard("")  # which stands for an input that is left out
        for node in nodes:
            if why := next(_faults(node, computed), None):
                found[why].append(node.name or f"the one that gives {node.output[0]}")
    return [
        f"{len(names)} {why} ({', '.join(names[:_NAMES_SHOWN])}"
        f"{', ...' * (len(names) > _NAMES_SHOWN)})"
        for why, names in found.items()
    ]


def _faults(node: Any, computed: Collection[str]) -> Iterator[str]:
    import onnx

    kind = node.op_type
    # The parser goes by an operator's name, whatever its domain.
    if kind in _UNSUPPORTED or (node.domain in _OTHER_RUNTIMES and not onnx.defs.has(kind)):
        yield f"{node.domain}.{kind}".lstrip(".")
    constant = {1: "axes"} if kind.startswith("Reduce") else _CONSTANT_INPUTS.get(kind, {})
    for index, name in enumerate(node.input):
        if index in constant and name in computed:
            yield f"{kind} with computed {constant[index]}"
    if kind in _ONE_OUTPUT and any(node.output[1:]):
        yield f"{kind} with more than one output"
    if kind == "Attention" and not node.domain and any(node.input[4:]):
        yield "Attention with a key-value cache"
    for attribute in node.attribute:
        if attribute.ref_attr_name:
            continue
        allowed = _ATTRIBUTES.get(kind, {}).get(attribute.name)
        if allowed is not None and onnx.helper.get_attribute_value(attribute) not in allowed:
            yield f"{kind} with that {attribute.name}"
        if kind in _POOLS and attribute.name == "dilations" and set(attribute.ints) - {1}:
            yield f"{kind} with dilations"
