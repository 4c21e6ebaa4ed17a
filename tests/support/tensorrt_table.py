"""What TensorRT's ONNX parser takes, by onnx-tensorrt's operator table for 10.16 and 11.1.

perfsuite lists what is refused. This lists what is taken, so that one does not copy the other.
"""

import onnx
from onnx import TensorProto as T

_FLOATS = {T.FLOAT, T.FLOAT16, T.BFLOAT16, T.DOUBLE}  # the last is computed as float32
_NUMBERS = _FLOATS | {T.INT32, T.INT64}
_GROUPS = [
    (
        _FLOATS,
        """Acos Acosh Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Ceil Celu Clip
        Conv ConvTranspose Cos Cosh CumSum Dropout Einsum Elu Erf Exp Floor GRU Gemm
        GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization HardSigmoid HardSwish
        Hardmax ImageScaler InstanceNormalization IsInf LRN LSTM LayerNormalization LeakyRelu Log
        LogSoftmax LpNormalization LpPool MatMul MaxPool MeanVarianceNormalization PRelu
        ParametricSoftplus QuantizeLinear RMSNormalization RNN RandomNormal RandomNormalLike
        RandomUniform RandomUniformLike Reciprocal Resize RotaryEmbedding Round ScaledTanh Scan Selu
        Sigmoid Sin Sinh Softmax Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Upsample""",
    ),
    (
        _FLOATS - {T.BFLOAT16},
        "DeformConv GridSample Mish NonMaxSuppression NonZero RoiAlign STFT",
    ),
    (
        _NUMBERS,
        """Abs Add ArgMax ArgMin BlackmanWindow DepthToSpace Div Equal Gelu Greater GreaterOrEqual
        HammingWindow HannWindow IsNaN Less LessOrEqual Max Mean Min Mod Mul Neg Pad Pow Range
        ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
        ReduceSum ReduceSumSquare Relu Scatter ScatterElements ScatterND Shrink Sign SpaceToDepth
        Sub Sum TensorScatter TopK""",
    ),
    (
        _NUMBERS | {T.BOOL},
        """Concat Constant ConstantOfShape Expand EyeLike Flatten Gather GatherElements GatherND
        Identity If Loop OneHot Reshape ReverseSequence Shape Size Slice Split Squeeze Tile
        Transpose Trilu Unsqueeze Where""",
    ),
    (_NUMBERS | {T.BOOL, T.UINT8}, "Cast CastLike"),
    ({T.BOOL}, "And Not Or Xor"),
    ({T.INT8, T.INT4, T.FLOAT8E4M3FN, T.FLOAT4E2M1}, "DequantizeLinear"),
]
TYPES = {operator: types for types, operators in _GROUPS for operator in operators.split()}
_ONE_TYPE = {"Add", "Concat", "Conv", "Div", "Gemm", "MatMul", "Max", "Min", "Mul", "Sub"}


def parser_errors(model):
    """One for each node that is refused."""
    inferred = onnx.shape_inference.infer_shapes(model)
    return list(_errors(inferred.graph, {}, set()))


def _errors(graph, outer_types, outer_weights):
    types = outer_types | {t.name: t.data_type for t in graph.initializer}
    described = [*graph.input, *graph.value_info, *graph.output]
    types |= {v.name: v.type.tensor_type.elem_type for v in described}
    weights = outer_weights | {t.name for t in graph.initializer}
    weights |= {node.output[0] for node in graph.node if node.op_type == "Constant"}
    for node in graph.node:
        kind, settings = node.op_type, {each.name: each for each in node.attribute}
        first = types.get(node.input[0]) if node.input else None
        if kind not in TYPES:
            yield f"{kind}: no importer"
        elif first and first not in TYPES[kind]:
            yield f"{kind}: takes no {T.DataType.Name(first)}"
        elif kind in _ONE_TYPE and len({types.get(name) for name in node.input} - {None, 0}) > 1:
            yield f"{kind}: inputs of different types"
        elif kind.startswith("Reduce") and not set(filter(None, node.input[1:])) <= weights:
            yield f"{kind}: axes must be an initializer"
        elif kind in ("MaxPool", "LayerNormalization") and any(node.output[1:]):
            yield f"{kind}: one output only"
        elif "Pool" in kind and "dilations" in settings and max(settings["dilations"].ints) > 1:
            yield f"{kind}: no dilations"
        elif "antialias" in settings and settings["antialias"].i:
            yield f"{kind}: no antialiasing"
        for inner in (each.g for each in node.attribute if each.HasField("g")):
            yield from _errors(inner, types, weights)
