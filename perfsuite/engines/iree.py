"""IREE: a torch model is exported to MLIR, compiled once, and run by IREE's runtime."""

from __future__ import annotations

import json
import platform
import re
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from perfsuite.base.files import digest_files
from perfsuite.base.libraries import import_library
from perfsuite.base.tensors import coarsest, to_numpy
from perfsuite.engines.tracing import Traced, cached_export, seeded_inputs
from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.sdk.components import Call, Component, Tensors, require_python
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.engine import Engine, LoadedComponent
from perfsuite.sdk.options import UNDER_TEST, Doc, EngineOptions, FloatType, Names, Traits, one_of


@dataclass(frozen=True)
class _Target:
    device: str  # for the compiler
    driver: str  # for the runtime
    architecture_flag: str | None


_TARGETS = {
    "llvm-cpu": _Target("local", "local-task", "--iree-llvmcpu-target-cpu"),
    "cuda": _Target("cuda", "cuda", "--iree-cuda-target"),
    "hip": _Target("hip", "hip", "--iree-rocm-target"),
    "vulkan": _Target("vulkan", "vulkan", "--iree-vulkan-target"),
    "metal": _Target("metal", "metal", None),
}
_MODULE_FILE = "module.vmfb"
_SIGNATURE_FILE = "signature.json"


@dataclass(frozen=True, kw_only=True)
class IreeOptions(EngineOptions):
    target: Annotated[str, UNDER_TEST, one_of(*_TARGETS, cpu="llvm-cpu", rocm="hip")] = "llvm-cpu"
    architecture: Annotated[
        str | None, UNDER_TEST, Doc("Such as sm_80. For the CPU, this machine's.")
    ] = None
    dtype: Annotated[FloatType | None, UNDER_TEST, Doc("float32 or float16.")] = None
    flags: Annotated[Names, UNDER_TEST, Doc("More flags for iree-compile.")] = field(
        default_factory=list
    )

    def __post_init__(self) -> None:
        if self.dtype not in (None, "float32", "float16"):
            raise ValueError("iree runs in float32 or float16.")

    def traits(self) -> Traits:
        return replace(super().traits(), gpu={"cuda": "nvidia", "hip": "amd"}.get(self.target))


class LoadedIreeModule(LoadedComponent):
    def __init__(self, config: Any, folder: Path, inputs: Tensors) -> None:
        from iree import runtime

        module = runtime.VmModule.mmap(config.vm_instance, str(folder / _MODULE_FILE))
        self._main = runtime.load_vm_module(module, config).main
        self._to_device = partial(runtime.asdevicearray, config.device)
        signature = json.loads((folder / _SIGNATURE_FILE).read_bytes())
        self._dtypes, self._output_names = signature["inputs"], signature["outputs"]
        self.inputs = inputs

    def bind(self, inputs: Tensors) -> Call:
        import numpy as np

        arrays = [np.asarray(to_numpy(inputs[k]), t, order="C") for k, t in self._dtypes.items()]
        return partial(self._main, *map(self._to_device, arrays))

    def named(self, result: Any) -> Any:
        values = result if isinstance(result, tuple | list) else [result]
        # A copy, because the mapping ends with its device array.
        return {k: v.to_host().copy() for k, v in zip(self._output_names, values, strict=True)}


class IreeEngine(Engine[IreeOptions]):
    options_type = IreeOptions
    accepts = frozenset({"python"})

    def start(self) -> None:
        from importlib import metadata

        runtime = import_library("iree.runtime", extra="iree")
        self.versions["iree"] = metadata.version("iree-base-runtime")
        driver, threads = _TARGETS[self.options.target].driver, self.options.threads
        if driver == "local-task" and threads == 1:
            driver = "local-sync"
        elif driver == "local-task" and threads:
            runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
        try:
            self._config = runtime.Config(driver)
        except (RuntimeError, ValueError) as error:
            raise EngineUnavailableError(f"IREE finds no {driver} device: {error}") from error

    def prepare(self, component: Component) -> Prepared:
        from importlib import metadata

        import_library("iree.compiler", extra="iree")
        key = {
            "flags": self._flags(),
            "host": _processor_features(),
            "code": digest_files([Path(__file__)]),
            "iree": [metadata.version(f"iree-{name}") for name in ("base-compiler", "turbine")],
        }
        source, dtype = require_python(component, "iree"), self.options.dtype
        folder = cached_export(
            source, self.context, self._compile, engine="IREE", dtype=dtype, key=key
        )
        return {"export": str(folder)}

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        folder = Path(prepared["export"])
        inputs = seeded_inputs(require_python(component, "iree"), folder)
        part = LoadedIreeModule(self._config, folder, inputs)
        part.precision = coarsest([self.options.dtype])
        return part

    def _flags(self) -> list[str]:
        target, architecture = _TARGETS[self.options.target], self.options.architecture
        flags = [f"--iree-hal-target-device={target.device}"]
        if target.device == "local":
            flags.append("--iree-hal-local-target-device-backends=llvm-cpu")
            architecture = architecture or "host"
        if architecture and target.architecture_flag:
            flags.append(f"{target.architecture_flag}={architecture}")
        return flags + self.options.flags

    def _compile(self, traced: Traced, folder: Path) -> None:
        from iree import compiler

        source = folder / "module.mlirbc"
        import_library("iree.turbine.aot", extra="iree").export(traced.program).save_mlir(source)
        try:
            compiler.compile_file(
                str(source),
                input_type="torch",
                output_file=str(folder / _MODULE_FILE),
                extra_args=self._flags(),
            )
        except compiler.CompilerToolError as error:
            raise CaseError(f"IREE cannot compile the model: {str(error)[:1500]}") from error
        source.unlink()
        dtypes = {name: array.dtype.name for name, array in traced.inputs.items()}
        signature = {"inputs": dtypes, "outputs": traced.output_names}
        (folder / _SIGNATURE_FILE).write_text(json.dumps(signature))


def _processor_features() -> str:
    """Code for one processor may not run on another that shares the cache."""
    cpuinfo = Path("/proc/cpuinfo")
    found = cpuinfo.exists() and re.search(r"^(flags|Features).*", cpuinfo.read_text(), re.M)
    return found[0] if found else platform.processor()
