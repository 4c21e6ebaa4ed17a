"""IREE: a torch model is exported to MLIR, compiled once, and run by IREE's runtime."""

import json
import platform
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

from perfsuite.base import paths
from perfsuite.base.files import digest_files
from perfsuite.base.libraries import import_library
from perfsuite.base.tensors import coarsest, to_numpy
from perfsuite.base.variables import default_threads
from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.sdk.components import Call, Component, Tensors, require_names, require_python
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.engine import Engine, LoadedComponent
from perfsuite.sdk.options import (
    UNDER_TEST,
    Doc,
    EngineOptions,
    FloatType,
    Names,
    PathText,
    Traits,
    one_of,
)
from perfsuite.sdk.tracing import Traced, cached_export, seeded_inputs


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
_MLIR_FILE = "module.mlir"
_ROCM_FLAG_FROM = (3, 11)  # which deprecated --iree-hip-target; 3.14 no longer has it


@dataclass(frozen=True, kw_only=True)
class IreeOptions(EngineOptions):
    NOT_IN_FINGERPRINT: ClassVar[frozenset[str]] = EngineOptions.NOT_IN_FINGERPRINT | {"keep_mlir"}

    target: Annotated[str, UNDER_TEST, one_of(*_TARGETS, cpu="llvm-cpu", rocm="hip")] = "llvm-cpu"
    architecture: Annotated[
        str | None, UNDER_TEST, Doc("Such as sm_80. For the CPU, this machine's.")
    ] = None
    dtype: Annotated[FloatType | None, UNDER_TEST, Doc("float32 or float16.")] = None
    dtypes: Annotated[dict[str, FloatType], UNDER_TEST, Doc("In place of dtype, by component.")] = (
        field(default_factory=dict)
    )
    keep_mlir: Annotated[
        PathText | None, UNDER_TEST, Doc("A folder for each component's MLIR.")
    ] = None
    flags: Annotated[Names, UNDER_TEST, Doc("More flags for iree-compile.")] = field(
        default_factory=list
    )

    def __post_init__(self) -> None:
        if not {self.dtype, *self.dtypes.values()} <= {None, "float32", "float16"}:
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
        driver, threads = (
            _TARGETS[self.options.target].driver,
            self.options.threads or default_threads(),
        )
        if driver == "local-task" and threads == 1:
            driver = "local-sync"
        elif driver == "local-task" and threads:
            runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
        try:
            self._config = runtime.Config(driver)
        except (RuntimeError, ValueError) as error:
            raise EngineUnavailableError(f"IREE finds no {driver} device: {error}") from error

    def review(self, components: Mapping[str, Component]) -> None:
        require_names("dtypes", self.options.dtypes, components)
        compiler = import_library("iree.compiler", extra="iree")
        try:
            compiler.compile_str("func.func @nothing() { return }", extra_args=self._flags())
        except compiler.CompilerToolError as error:
            raise CaseError(
                f"IREE refuses its `flags` or `architecture`: {_said(error)}"
            ) from error

    def prepare(self, component: Component) -> Prepared:
        from importlib import metadata

        key = {
            "flags": self._flags(),
            "mlir": bool(self.options.keep_mlir),
            "host": _processor_features(),
            "code": digest_files([Path(__file__)]),
            "iree": [metadata.version(f"iree-{name}") for name in ("base-compiler", "turbine")],
        }
        source = require_python(component, "iree")
        dtype = self.options.dtypes.get(source.name, self.options.dtype)
        folder = cached_export(
            source, self.context, self._compile, engine="IREE", dtype=dtype, key=key
        )
        kept = self._keep_mlir(folder / _MLIR_FILE, f"{source.name}-{folder.parent.name[:8]}")
        return {"export": str(folder), "dtype": dtype, "mlir": kept}

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        folder = Path(prepared["export"])
        inputs = seeded_inputs(require_python(component, "iree"), folder)
        part = LoadedIreeModule(self._config, folder, inputs)
        part.precision = coarsest([prepared["dtype"]])
        if prepared["mlir"]:
            self.details.setdefault("mlir", []).append(prepared["mlir"])
        return part

    def _keep_mlir(self, source: Path, name: str) -> str | None:
        if not self.options.keep_mlir:
            return None
        folder = paths.destination(self.context.root, self.options.keep_mlir)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            return str(shutil.copyfile(source, folder / f"{name}.mlir"))
        except OSError as error:
            raise CaseError(f"keep_mlir: cannot write to {folder}: {error.strerror}") from error

    def _flags(self) -> list[str]:
        from importlib import metadata

        target, architecture = _TARGETS[self.options.target], self.options.architecture
        flags = [f"--iree-hal-target-device={target.device}"]
        if target.device == "local":
            flags.append("--iree-hal-local-target-device-backends=llvm-cpu")
            architecture = architecture or "host"
        flag, version = target.architecture_flag, metadata.version("iree-base-compiler")
        if target.device == "hip" and tuple(map(int, version.split(".")[:2])) < _ROCM_FLAG_FROM:
            flag = "--iree-hip-target"
        if architecture and flag:
            flags.append(f"{flag}={architecture}")
        return flags + self.options.flags

    def _compile(self, traced: Traced, folder: Path) -> None:
        from iree import compiler

        source = folder / (_MLIR_FILE if self.options.keep_mlir else "module.mlirbc")
        import_library("iree.turbine.aot", extra="iree").export(traced.program).save_mlir(source)
        try:
            compiler.compile_file(
                str(source),
                input_type="torch",
                output_file=str(folder / _MODULE_FILE),
                extra_args=self._flags(),
            )
        except compiler.CompilerToolError as error:
            raise CaseError(f"IREE cannot compile the model: {_said(error)}") from error
        if not self.options.keep_mlir:
            source.unlink()
        dtypes = {name: array.dtype.name for name, array in traced.inputs.items()}
        signature = {"inputs": dtypes, "outputs": traced.output_names}
        (folder / _SIGNATURE_FILE).write_text(json.dumps(signature))


def _said(error: Exception) -> str:
    """The compiler's own words, without its advice on running it by hand."""
    return " ".join(str(error).partition("Invoked with:")[0].split())[:1500]


def _processor_features() -> str:
    """Code for one processor may not run on another that shares the cache."""
    cpuinfo = Path("/proc/cpuinfo")
    found = cpuinfo.exists() and re.search(r"^(flags|Features).*", cpuinfo.read_text(), re.M)
    return found[0] if found else platform.processor()
