"""The keys of a `torch` engine."""

from dataclasses import dataclass, field
from typing import Annotated

from perfsuite.sdk.options import UNDER_TEST, Doc, EngineOptions, FloatType, Names, Traits, one_of

_COMPILE_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
ATTENTION_OF_GENERATION = ("eager", "flash_attention_2", "flex_attention")


@dataclass(frozen=True, kw_only=True)
class TorchOptions(EngineOptions):
    device: Annotated[str, UNDER_TEST, one_of("cpu", "cuda", "mps", gpu="cuda")] = "cpu"
    dtype: Annotated[
        FloatType | None, UNDER_TEST, Doc("Casts weights and floating-point inputs.")
    ] = None
    channels_last: Annotated[bool, UNDER_TEST, Doc("Lays out 4-D weights and inputs as NHWC.")] = (
        False
    )
    compile: Annotated[bool, UNDER_TEST, Doc("Runs each component through torch.compile.")] = False
    compile_mode: Annotated[str, UNDER_TEST, one_of(*_COMPILE_MODES)] = "default"
    compile_only: Annotated[Names, UNDER_TEST, Doc("The components to compile, if not all.")] = (
        field(default_factory=list)
    )
    fullgraph: Annotated[bool, UNDER_TEST, Doc("Makes a graph break an error.")] = False
    attention: Annotated[
        str,
        UNDER_TEST,
        one_of("sdpa", "xformers", *ATTENTION_OF_GENERATION),
        Doc("xformers is for diffusers models, and the others for generation."),
    ] = "sdpa"
    cudnn_benchmark: Annotated[bool, UNDER_TEST] = False

    def __post_init__(self) -> None:
        if not self.compile and (
            self.fullgraph or self.compile_only or self.compile_mode != "default"
        ):
            raise ValueError("compile_mode, compile_only and fullgraph need compile = true.")

    def compiles(self, name: str) -> bool:
        return self.compile and name in (self.compile_only or [name])

    @property
    def replays_graphs(self) -> bool:
        """Say whether compiled code runs as CUDA graphs, which keep their tensors' addresses."""
        return self.device == "cuda" and self.compile_mode in ("reduce-overhead", "max-autotune")

    def traits(self) -> Traits:
        """torch's ROCm builds call their device cuda too."""
        gpu = "any" if self.device == "cuda" else None
        tunes = bool(gpu) and self.compile
        return Traits(gpu=gpu, tunes=tunes, is_concurrent=not self.compile, is_dynamic=True)
