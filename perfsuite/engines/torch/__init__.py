"""PyTorch, eager or compiled."""

import dataclasses
import os
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

from perfsuite.base.libraries import import_library
from perfsuite.base.tensors import TF32, coarsest
from perfsuite.engines.torch.generation import LoadedGenerator
from perfsuite.engines.torch.options import ATTENTION_OF_GENERATION, TorchOptions
from perfsuite.engines.torch.profiler import PhaseProfiler, TorchProfiler
from perfsuite.engines.torch.recompiles import Recompiles, why_compiling_stopped
from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.sdk import Profiler
from perfsuite.sdk.components import (
    Call,
    Component,
    GenerationComponent,
    Tensors,
    TorchModel,
    require_names,
    require_python,
)
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.engine import Engine, LoadedComponent
from perfsuite.sdk.tracing import cast

_LINEAR_ATTENTION = ("Sana", "AutoencoderDC")


# A guard that is collected puts back the mode that it found, at whatever moment that happens.
_KEPT_GUARDS: list[object] = []


def _stay_in_inference_mode() -> None:
    """For the rest of the thread: entering the mode on every call would be timed."""
    import torch

    if not torch.is_inference_mode_enabled():
        guard = torch.inference_mode()
        guard.__enter__()
        _KEPT_GUARDS.append(guard)


class LoadedModule(LoadedComponent):
    def __init__(
        self,
        model: TorchModel,
        *,
        reuses_outputs: bool = False,
        recompiles: Recompiles | None = None,
    ) -> None:
        _stay_in_inference_mode()
        self.model, self._recompiles = model, recompiles
        self._reuses_outputs = reuses_outputs
        self._channels_last = {
            name for name, tensor in model.inputs.items() if _is_channels_last(tensor)
        }
        self.inputs = model.inputs
        self.device = next((str(tensor.device) for tensor in model.inputs.values()), "cpu")
        weights = {str(weight.dtype) for weight in model.module.parameters()}
        self.precision = coarsest(name.removeprefix("torch.") for name in weights)

    def bind(self, inputs: Tensors) -> Call:
        import torch

        placed = {
            name: torch.as_tensor(value).to(self.inputs[name]) for name, value in inputs.items()
        }
        for name in self._channels_last:
            placed[name] = placed[name].contiguous(memory_format=torch.channels_last)
        if self._recompiles:
            self._recompiles.allow_for(placed)
        args, kwargs = self.model.arguments(placed)
        return partial(self.model.module, *args, **kwargs)

    def enter_thread(self) -> None:
        _stay_in_inference_mode()

    def invoke(self, inputs: Tensors) -> Any:
        outputs = self.bind(inputs)()
        return {k: v.clone() for k, v in outputs.items()} if self._reuses_outputs else outputs


class TorchEngine(Engine[TorchOptions]):
    options_type = TorchOptions
    accepts = frozenset({"python", "generation"})

    def start(self) -> None:
        options = self.options
        if options.compile:
            os.environ.setdefault(
                "TORCHINDUCTOR_CACHE_DIR", str(self.context.cache.workspace("inductor"))
            )
            os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # a pool counts as memory
        torch = import_library("torch", extra="torch")
        if options.attention == "xformers":
            if options.device != "cuda" or not torch.cuda.is_available():
                raise EngineUnavailableError('xformers needs a GPU, and device = "cuda"')
            import_library("xformers")
        if options.threads:
            torch.set_num_threads(options.threads)
        torch.backends.cudnn.benchmark = options.cudnn_benchmark
        if options.device != "cpu":
            backend = getattr(torch, options.device)
            if not backend.is_available():
                raise EngineUnavailableError(
                    f"torch {torch.__version__} sees no {options.device} device"
                )
            self.synchronize = backend.synchronize
            if options.device == "cuda":
                self.time_on_device = _time_with_events

    def review(self, components: Mapping[str, Component]) -> None:
        require_names("compile_only", self.options.compile_only, components)
        attention = self.options.attention
        generates = any(isinstance(each, GenerationComponent) for each in components.values())
        if attention != "sdpa" and generates != (attention in ATTENTION_OF_GENERATION):
            raise CaseError(
                f'attention = "{attention}" is {"not" if generates else "only"} for generation'
            )

    def prepare(self, component: Component) -> Prepared:
        """Fill the compiler's cache, so that no launch pays for a cold one."""
        generates = isinstance(component, GenerationComponent)
        if not self.options.compiles(
            "model" if generates else require_python(component, "torch").name
        ):
            return {}
        self.context.emit("progress", "compiling with torch")
        part = self.load(component, {})
        part.bind(getattr(component, "sample", part.inputs))()
        return {"compiled": True}

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        import torch

        options = self.options
        if isinstance(component, GenerationComponent):
            return LoadedGenerator(component, options)
        source = require_python(component, "torch")
        model, compiles = (
            cast(source.build_model("torch"), options.dtype),
            options.compiles(source.name),
        )
        module = model.module.to(options.device)
        if options.channels_last:
            # Module.to(memory_format=...) raises on 5-D weights.
            for weight in [*module.parameters(), *module.buffers()]:
                weight.data = self._lay_out(weight.data)
        if options.attention == "xformers":
            self._use_xformers(module)
        if compiles:
            module = torch.compile(
                module, mode=options.compile_mode, fullgraph=options.fullgraph, dynamic=False
            )
        inputs = {name: self._lay_out(t.to(options.device)) for name, t in model.inputs.items()}
        part = LoadedModule(
            dataclasses.replace(model, module=module, inputs=inputs),
            reuses_outputs=compiles and options.replays_graphs,
            recompiles=self._recompiles if compiles else None,
        )
        if options.device == "cuda" and _uses_tf32(module):
            part.precision = coarsest([part.precision, TF32])
        return part

    @cached_property
    def _recompiles(self) -> Recompiles:
        return Recompiles()

    def words_for(self, error: BaseException) -> str | None:
        return why_compiling_stopped(error)

    def profiler(self, loaded: Mapping[str, Any]) -> Profiler:
        if isinstance(part := loaded.get("model"), LoadedGenerator):
            return PhaseProfiler(part.module, self.synchronize, compiled=self.options.compile)
        modules = {name: part.model.module for name, part in loaded.items()}
        on_gpu = self.options.device == "cuda"
        return TorchProfiler(modules, on_gpu=on_gpu, compiled=self.options.compile)

    def _use_xformers(self, module: Any) -> None:
        switch = "enable_xformers_memory_efficient_attention"
        model = next((part for part in module.modules() if hasattr(part, switch)), None)
        if model is None:
            self.context.emit("note", "what is not a diffusers model keeps its own attention")
        elif type(model).__name__.startswith(_LINEAR_ATTENTION):
            raise EngineUnavailableError(
                "xformers would turn this model's linear attention into softmax attention"
            )
        elif "Flux" in type(model).__name__:  # its attention has no processor for the switch
            model.set_attention_backend("xformers")
        else:
            getattr(model, switch)()

    def _lay_out(self, tensor: Any) -> Any:
        import torch

        if self.options.channels_last and tensor.dim() == 4:
            return tensor.to(memory_format=torch.channels_last)
        return tensor


def _uses_tf32(module: Any) -> bool:
    """On a GPU. By default, convolutions and recurrent layers do, and products do not."""
    import torch

    has_kernels = any(weight.dim() > 2 for weight in module.parameters())
    is_recurrent = any(isinstance(part, torch.nn.RNNBase) for part in module.modules())
    cudnn = torch.backends.cudnn
    backends = [
        torch.backends.cuda.matmul,
        *[cudnn.conv] * has_kernels,
        *[cudnn.rnn] * is_recurrent,
    ]
    return any(backend.fp32_precision == "tf32" for backend in backends)


def _time_with_events(call: Call) -> float:
    import torch

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


def _is_channels_last(tensor: Any) -> bool:
    import torch

    laid_out = tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last)
    return bool(laid_out and not tensor.is_contiguous())
