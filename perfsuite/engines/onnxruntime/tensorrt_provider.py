"""What ONNX Runtime's TensorRT provider needs beyond the others."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from perfsuite.base import onnx_files
from perfsuite.base.files import digest_value
from perfsuite.base.libraries import library_stamp
from perfsuite.base.variables import GPU_NAME_VARIABLE
from perfsuite.errors import EngineUnavailableError
from perfsuite.sdk import OnnxComponent


def preload() -> None:
    """The wheels' libraries are found only once they are loaded. The system's need nothing."""
    try:
        import tensorrt
    except ImportError:
        return
    if not tensorrt.__version__.startswith("10."):
        raise EngineUnavailableError(
            f"onnxruntime's provider links TensorRT 10, and this is {tensorrt.__version__}. "
            'Give the engine requires = ["tensorrt-cu13>=10,<11"].'
        )


def model_options(model: OnnxComponent, chosen: Mapping[str, str], cache: Path) -> dict[str, str]:
    """Static shapes, and a cache of its own: the provider would not notice new weights."""
    import onnxruntime as ort

    declared = model.signature()
    shapes = ",".join(
        f"{name}:{'x'.join(map(str, array.shape))}"
        for name, array in model.draw_inputs(declared).items()
        if not all(isinstance(axis, int) for axis in declared[name].shape)
    )
    platform = [ort.__version__, library_stamp("tensorrt"), os.environ.get(GPU_NAME_VARIABLE)]
    key = [onnx_files.digest(model.path), shapes, chosen, platform]
    own = cache / digest_value(key)[:24]
    own.mkdir(parents=True, exist_ok=True)
    return {
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": str(own),
        "trt_timing_cache_enable": "True",
        "trt_timing_cache_path": str(cache),
        **{f"trt_profile_{end}_shapes": shapes for end in ("min", "opt", "max") if shapes},
    }
