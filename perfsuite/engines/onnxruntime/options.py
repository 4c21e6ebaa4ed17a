"""The options of the engines that open ONNX Runtime sessions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar

from perfsuite.base.tensors import TF32, coarsest
from perfsuite.sdk import UNDER_TEST, Count, Doc, EngineOptions, Names, Traits, one_of
from perfsuite.sdk.options import SettingText, Table

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "migraphx": "MIGraphXExecutionProvider",
    "rocm": "ROCMExecutionProvider",
    "coreml": "CoreMLExecutionProvider",
    "openvino": "OpenVINOExecutionProvider",
}
_VENDORS = {"cuda": "nvidia", "tensorrt": "nvidia", "migraphx": "amd", "rocm": "amd"}
GRAPH_SWITCHES = {"cuda": "enable_cuda_graph", "tensorrt": "trt_cuda_graph_enable"}
OPTIMIZATION_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
# The switches by which a provider computes in less than the model's types. Nothing coarser than
# bfloat16 has a tolerance of its own.
_NARROWING = {"fp16": "float16", "bf16": "bfloat16", "fp8": "bfloat16", "int8": "bfloat16"}


def is_on(switch: str) -> bool:
    return switch.lower() in ("1", "true")


def precision(provider: str, settings: Mapping[str, str]) -> str:
    """The coarsest type to which the provider may round, whatever the model's own are."""
    prefix = "trt" if provider == "tensorrt" else provider
    types = [
        to for word, to in _NARROWING.items() if is_on(settings.get(f"{prefix}_{word}_enable", ""))
    ]
    has_tf32 = provider == "tensorrt" or (
        provider == "cuda" and is_on(settings.get("use_tf32", "1"))
    )
    return coarsest([*types, TF32 if has_tf32 else None])


def _aliases(spellings: Mapping[str, str]) -> dict[str, str]:
    return {theirs: ours for ours, theirs in spellings.items()}


@dataclass(frozen=True, kw_only=True)
class SessionOptions(Table):
    optimization: Annotated[
        str, one_of(*OPTIMIZATION_LEVELS, **_aliases(OPTIMIZATION_LEVELS), disable="none")
    ] = "all"
    execution_mode: Annotated[str, one_of("sequential", "parallel")] = "sequential"
    inter_op_threads: Count | None = None
    memory_arena: bool = True
    memory_pattern: bool = True
    config: Annotated[dict[str, SettingText], Doc("Session configuration entries.")] = field(
        default_factory=dict
    )


@dataclass(frozen=True, kw_only=True)
class SessionEngineOptions(EngineOptions):
    NOT_IN_FINGERPRINT: ClassVar[frozenset[str]] = EngineOptions.NOT_IN_FINGERPRINT | {
        "cpu_operators"
    }

    provider: Annotated[str, UNDER_TEST, one_of(*PROVIDERS, **_aliases(PROVIDERS))] = "cpu"
    provider_options: Annotated[dict[str, SettingText], UNDER_TEST] = field(default_factory=dict)
    session: Annotated[SessionOptions, UNDER_TEST] = field(default_factory=SessionOptions)
    io_binding: Annotated[
        bool | None, UNDER_TEST, Doc("Keeps inputs and outputs on the device. The default on CUDA.")
    ] = None
    opset: Annotated[
        Count | None, UNDER_TEST, Doc("The opset to which torch modules are exported.")
    ] = None
    tunable_op: Annotated[
        bool, UNDER_TEST, Doc("For cuda and rocm: tunes kernels in the first call.")
    ] = False
    custom_operators: Annotated[
        Names, UNDER_TEST, Doc("Libraries of operators: files, or onnxruntime_extensions.")
    ] = field(default_factory=list)
    cpu_operators: Annotated[
        Names, UNDER_TEST, Doc("Operators that a GPU provider may leave on the CPU.")
    ] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.tunable_op and self.provider not in ("cuda", "rocm"):
            raise ValueError("tunable_op is for the cuda and rocm providers.")
        if not self.provider_options.get("device_id", "0").isdecimal():
            raise ValueError("provider_options.device_id needs a whole number.")

    def traits(self) -> Traits:
        index = int(self.provider_options.get("device_id", 0))
        gpu, tunes = _VENDORS.get(self.provider), self.provider in ("tensorrt", "migraphx")
        return replace(super().traits(), gpu=gpu, gpu_index=index, tunes=tunes or self.tunable_op)


@dataclass(frozen=True, kw_only=True)
class OnnxRuntimeOptions(SessionEngineOptions):
    optimize_export: Annotated[
        bool, UNDER_TEST, Doc("Runs the exporter's optimizer, which turns some models into NaN.")
    ] = False
    cuda_graph: Annotated[bool, UNDER_TEST, Doc("For cuda and tensorrt.")] = False
    nvtx: Annotated[bool, UNDER_TEST, Doc("Marks each component's calls for Nsight.")] = False
    max_batch: Annotated[
        Count | None, UNDER_TEST, Doc("For tensorrt: builds for any batch from 1 to this.")
    ] = None
    plugins: Annotated[Names, UNDER_TEST, Doc("For tensorrt: shared libraries.")] = field(
        default_factory=list
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.max_batch or self.plugins) and self.provider != "tensorrt":
            raise ValueError("max_batch and plugins are for the tensorrt provider.")
        if self.cuda_graph and (self.provider not in GRAPH_SWITCHES or self.io_binding is False):
            raise ValueError("cuda_graph needs the cuda or tensorrt provider, and I/O binding.")

    def traits(self) -> Traits:
        """A binding has one set of buffers, and a graph or a TensorRT engine one set of shapes."""
        traits = super().traits()
        is_bound = traits.gpu == "nvidia" if self.io_binding is None else self.io_binding
        is_fixed = self.cuda_graph or self.provider == "tensorrt"
        return replace(traits, is_concurrent=not is_bound, is_dynamic=not is_fixed)
