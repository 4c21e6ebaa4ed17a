"""The coarsest type to which an engine of trtexec's may round."""

from collections.abc import Iterable
from pathlib import Path

from perfsuite.base.libraries import import_library
from perfsuite.base.onnx_files import without_weights
from perfsuite.base.tensors import TF32, coarsest
from perfsuite.engines.trtexec.arguments import flag_of
from perfsuite.engines.trtexec.options import TrtexecOptions
from perfsuite.errors import CaseError

_COARSEST = "bfloat16"  # that has a tolerance. It stands for the types of 8 and 4 bits too.
_BY_FLAG = {"--fp16": "float16"} | dict.fromkeys(
    ("--bf16", "--int8", "--fp8", "--int4", "--best"), _COARSEST
)


def precision(options: TrtexecOptions, dtypes: Iterable[str | None]) -> str:
    """`dtypes` are those that the engine is known to hold."""
    flags = list(map(flag_of, options.build_arguments))
    return coarsest(
        [
            TF32 if options.tf32 and "--noTF32" not in flags else None,
            "float16" if options.fp16 else None,
            *map(_BY_FLAG.get, flags),
            *(_COARSEST if str(each).startswith("float8") else each for each in dtypes),
        ]
    )


def weight_types(model: Path) -> list[str]:
    """A model may compute in a narrower type than it takes and gives."""
    onnx = import_library("onnx", error=CaseError)
    weights = without_weights(model).graph.initializer
    types = {each.data_type for each in weights}
    return sorted(onnx.helper.tensor_dtype_to_np_dtype(each).name for each in types)
