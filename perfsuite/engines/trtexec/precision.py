"""The coarsest type to which an engine of trtexec's may round."""

from collections.abc import Iterable

from perfsuite.base.tensors import TF32, coarsest
from perfsuite.engines.onnx_graph import COARSEST, precision_of
from perfsuite.engines.trtexec.arguments import flag_of
from perfsuite.engines.trtexec.options import TrtexecOptions

_BY_FLAG = {"--fp16": "float16"} | dict.fromkeys(
    ("--bf16", "--int8", "--fp8", "--int4", "--best"), COARSEST
)


def precision(options: TrtexecOptions, dtypes: Iterable[str | None]) -> str:
    """`dtypes` are those that the engine is known to hold."""
    flags = list(map(flag_of, options.build_arguments))
    return coarsest(
        [
            TF32 if options.tf32 and "--noTF32" not in flags else None,
            "float16" if options.fp16 else None,
            *map(_BY_FLAG.get, flags),
            precision_of(dtypes),
        ]
    )
