"""What ONNX Runtime's TensorRT provider needs beyond the others."""

import ctypes
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from perfsuite.base import onnx_files, paths
from perfsuite.base.files import digest_files, digest_value
from perfsuite.base.variables import GPU_NAME_VARIABLE
from perfsuite.engines import onnx_graph
from perfsuite.engines.onnxruntime.cuda_libraries import cuda_major
from perfsuite.engines.onnxruntime.options import SessionEngineOptions, is_on
from perfsuite.engines.profiles import Profile, shape_profile
from perfsuite.errors import EngineUnavailableError
from perfsuite.sdk import Context, OnnxComponent, Prepared, Tensors, TensorType
from perfsuite.sdk.onnx_export import OVERFLOWS_FLOAT16

_FP16 = "trt_fp16_enable"
_PLUGINS = "trt_extra_plugin_lib_paths"
# Unlike the other providers' switches, these take only words.
_SWITCH = re.compile(
    r"trt_(\w+_enable|force_\w+|dump_subgraphs|dump_ep_context_model|detailed_build_log"
    r"|engine_hw_compatible|layer_norm_fp32_fallback|load_user_initializer"
    r"|int8_use_native_calibration_table)"
)
_WORDS = {"1": "True", "0": "False"}


class TensorRtProvider:
    def __init__(self, ort: Any, options: SessionEngineOptions, context: Context) -> None:
        self._context = context
        self._session = asdict(options.session)  # which decides the graph that it is handed
        self._max_batch: int | None = getattr(options, "max_batch", None)
        self.version = _load_tensorrt(ort)
        self._platform = [ort.__version__, self.version, os.environ.get(GPU_NAME_VARIABLE)]
        self._plugins = [paths.require(context.root, p) for p in getattr(options, "plugins", ())]
        self._chosen = _spelled(options.provider_options)
        self.settings = dict(self._chosen)
        if self._plugins:
            listed = [*filter(None, [self._chosen.get(_PLUGINS)]), *map(str, self._plugins)]
            self.settings[_PLUGINS] = ";".join(listed)

    def build(self, model: OnnxComponent, call_once: Callable[[Prepared], None]) -> Prepared:
        """Each build has a cache of its own, as the provider would not notice new weights."""
        declared = model.signature()
        inputs = model.draw_inputs(declared)
        ranges = shape_profile(declared, inputs, self._max_batch, self._context)
        has_own_profile = any(key.startswith("trt_profile_") for key in self._chosen)
        axes = {} if has_own_profile else _fixed_axes(declared, inputs, ranges)
        own = {} if has_own_profile else _profile_options(ranges)
        own |= _precision_options(model, self._chosen, self._context)
        signature = {name: [each.dtype, each.shape] for name, each in declared.items()}

        def with_caches(**folders: Path) -> Prepared:
            caches = {}
            for kind, folder in folders.items():
                caches[f"trt_{kind}_cache_enable"] = "True"
                caches[f"trt_{kind}_cache_path"] = str(folder)
            options = {k: v for k, v in caches.items() if k not in self._chosen} | own
            return {"options": options, "axes": axes, "declared": signature}

        def fill(folder: Path) -> None:
            self._context.emit("progress", "building with the TensorRT provider")
            timings = f"ort-timings-{digest_value(self._platform)[:16]}"
            with self._context.cache.workspace_alone(timings) as timing:
                call_once(with_caches(engine=folder, timing=timing))

        files = [onnx_files.digest(model.path), digest_files(self._plugins), model.path.name]
        key = ["provider", files, ranges, own, self._chosen, self._session, self._platform]
        built = self._context.cache.fetch("engines", key, fill)
        return with_caches(engine=built) | {"build": built.parent.name}


def declared_inputs(prepared: Prepared) -> dict[str, TensorType]:
    declared = prepared.get("declared", {})
    return {name: TensorType(dtype, tuple(shape)) for name, (dtype, shape) in declared.items()}


def _load_tensorrt(ort: Any) -> str:
    """Loads the TensorRT that the provider links, from a wheel or the system. Gives its version."""
    provider = Path(ort.__file__).with_name("capi") / "libonnxruntime_providers_tensorrt.so"
    linked = provider.is_file() and re.search(rb"libnvinfer\.so\.(\d+)", provider.read_bytes())
    major = int(linked[1]) if linked else 10
    with suppress(ImportError):
        import tensorrt  # noqa: F401  # which loads its wheel's libraries
    try:
        number = ctypes.CDLL(f"libnvinfer.so.{major}").getInferLibVersion()
    except OSError as error:
        wheel = f"tensorrt-cu{cuda_major(ort)}>={major},<{major + 1}"
        raise EngineUnavailableError(
            f"the provider cannot start without TensorRT {major} ({error}). "
            f'Install it, or give the engine requires = ["{wheel}"].'
        ) from error
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def _spelled(options: Mapping[str, str]) -> dict[str, str]:
    return {k: _WORDS.get(v, v) if _SWITCH.fullmatch(k) else v for k, v in options.items()}


def _precision_options(
    model: OnnxComponent, chosen: Mapping[str, str], context: Context
) -> dict[str, str]:
    """The provider's networks are not strongly typed: a 16-bit model needs its type switched on."""
    import onnx

    graph = onnx_files.without_weights(model.path)
    types = {tensor.data_type for tensor in onnx_graph.constants(graph)}
    switches = {_FP16: onnx.TensorProto.FLOAT16, "trt_bf16_enable": onnx.TensorProto.BFLOAT16}
    own = {key: "True" for key, kind in switches.items() if kind in types and key not in chosen}
    overflows = any(entry.key == OVERFLOWS_FLOAT16 for entry in graph.metadata_props)
    if overflows and is_on(chosen.get(_FP16, "")):
        context.emit("note", f"the {model.name} overflows float16, so it is built without {_FP16}")
        own[_FP16] = "False"
    return own


def _fixed_axes(
    declared: Mapping[str, TensorType], inputs: Tensors, ranges: Profile
) -> dict[str, int]:
    """The named axes that have one size throughout, with it.

    A profile must also cover whatever flows from one part of a split model to the next, which
    nobody knows in advance. Fixed axes reach those tensors by inference.
    """
    sizes: dict[str, set[int]] = {}
    for name, tensor in declared.items():
        for shape in ranges.get(name, [inputs[name].shape]):
            for axis, size in zip(tensor.shape, shape, strict=False):
                if isinstance(axis, str):
                    sizes.setdefault(axis, set()).add(int(size))
    return {axis: min(each) for axis, each in sizes.items() if len(each) == 1}


def _profile_options(ranges: Profile) -> dict[str, str]:
    """None where no size varies. The provider then builds for the shapes of the first call."""
    if all(low == high for low, _, high in ranges.values()):
        return {}
    return {
        f"trt_profile_{end}_shapes": ",".join(
            f"{name}:{'x'.join(map(str, shapes[index]))}" for name, shapes in ranges.items()
        )
        for index, end in enumerate(("min", "opt", "max"))
    }
