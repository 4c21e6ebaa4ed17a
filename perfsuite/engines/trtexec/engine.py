"""Builds once with trtexec, then times the saved engine in each launch."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from perfsuite.base import paths
from perfsuite.base.files import digest_files
from perfsuite.base.units import RATE, SECONDS
from perfsuite.base.variables import GPU_NAME_VARIABLE
from perfsuite.engines.profiles import Shape
from perfsuite.engines.tensorrt.build_source import ENGINE_FILE, BuildSource, build_source
from perfsuite.engines.tensorrt.profiler import TrtexecProfiler
from perfsuite.engines.trtexec import log as trtexec_log
from perfsuite.engines.trtexec.commands import (
    TIMES,
    TrtexecOptions,
    build_flags,
    timing_flags,
    under_nsys,
)
from perfsuite.errors import CaseError, EngineUnavailableError, NotMeasuredError
from perfsuite.sdk.components import Call, Component, PlanComponent, PythonComponent, Tensors
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.engine import Engine, LoadedComponent
from perfsuite.sdk.metric import Figures, Metric
from perfsuite.sdk.profiler import Profiler

_USUAL_FOLDERS = ("/usr/src/tensorrt/bin", "/opt/tensorrt/bin")
_ASSUMED_VERSION = "10.0"  # in a dry run, which may not ask
_NO_DEVICE = ("no CUDA-capable device", "CUDA driver version is insufficient")


class LoadedPlan(LoadedComponent):
    def __init__(self, command: list[str], inputs: Tensors) -> None:
        self.command = command
        self.inputs = inputs

    def bind(self, inputs: Tensors) -> Call:
        def call() -> None:
            raise CaseError("trtexec makes its own calls, and gives no outputs")

        return call


class TrtexecEngine(Engine[TrtexecOptions]):
    options_type = TrtexecOptions
    accepts = frozenset({"onnx", "plan", "python"})
    metrics = (
        Metric("latency", SECONDS, better="lower"),
        Metric("throughput", RATE, better="higher"),
        Metric("compute_time", SECONDS, better="lower"),
        Metric("h2d_time", SECONDS, better="lower", gate="request", floor=1e-9),
        Metric("d2h_time", SECONDS, better="lower", gate="request", floor=1e-9),
    )

    def start(self) -> None:
        options = self.options
        self._plugins = [paths.require(self.context.root, p) for p in options.plugins or ()]
        if options.dry_run:
            self._program, version = (
                options.program or "trtexec",
                options.version or _ASSUMED_VERSION,
            )
        else:
            self._program = self._find_program()
            version = options.version or self._ask_version()
        major, minor, *_ = map(int, f"{version}.0".split("."))
        self._version = major, minor
        self.versions["trtexec"] = version
        modes = ("cuda_graph", "spin_wait", "data_transfers")
        self.details |= {name: getattr(options, name) for name in modes}

    def prepare(self, component: Component) -> Prepared:
        if self.options.dry_run:
            raise NotMeasuredError(self._dry_run(component))
        if isinstance(component, PlanComponent):
            return {}
        source = build_source(component, self.options, self.context, version=self._version)

        def build(folder: Path) -> None:
            self.context.emit("progress", "building with trtexec")
            self.run(self._build_command(source, folder / ENGINE_FILE))

        key = {
            "model": source.key(),
            "flags": build_flags(self.options, self._version, source, []),
            "plugins": digest_files(self._plugins),
            "platform": [os.environ.get(GPU_NAME_VARIABLE), self.versions["trtexec"]],
        }
        built = self.context.cache.fetch("engines", key, build)
        return {"built": str(built), "shapes": _timed_shapes(source), "inputs": source.shapes}

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        if isinstance(component, PlanComponent):
            path, shapes, all_shapes = component.path, component.shapes, component.shapes
        else:
            path, shapes = Path(prepared["built"], ENGINE_FILE), prepared["shapes"]
            all_shapes = prepared["inputs"]
            self.details["builds"] = [path.parents[1].name]
        inputs = {name: SimpleNamespace(shape=shape) for name, shape in all_shapes.items()}
        return LoadedPlan(self._timing_command(path, shapes), inputs)

    def profiler(self, loaded: Mapping[str, Any]) -> Profiler:
        (part,) = loaded.values()
        return TrtexecProfiler(self.run, part.command)

    def run(self, command: list[str]) -> trtexec_log.Log:
        """It has failed if its exit status or its log says so."""
        done = _capture(command)
        text = done.stdout
        log = trtexec_log.parse(text)
        if done.returncode or log.status != "passed":
            cause = "; ".join(log.errors[:5]) or " ".join(text.split())[-300:]
            kind = EngineUnavailableError if any(map(text.count, _NO_DEVICE)) else CaseError
            raise kind(f"trtexec did not pass (exit status {done.returncode}): {cause}")
        return log

    def figures(self, loaded: Mapping[str, LoadedPlan]) -> Figures:
        (command,) = (plan.command for plan in loaded.values())
        if self.options.nsys:
            folder = self.context.cache.workspace("profiles")
            report = folder / f"{time.strftime('%Y%m%dT%H%M%S')}-{os.getpid()}.nsys-rep"
            self.run(under_nsys(command, report))
            raise NotMeasuredError(
                f"profiled into {report}. Profiling distorts times: none is kept."
            )
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "times.json")
            log = self.run([*command, f"--exportTimes={file}"])
            queries = json.loads(file.read_bytes()) if file.exists() else []
        if not queries or not log.metrics.get("throughput_qps"):
            raise CaseError(
                "trtexec passed but gave no times. --dumpProfile needs --separateProfileRun."
            )
        for warning in log.warnings:
            if "without using CUDA graph" in warning and self.options.cuda_graph:
                raise CaseError(
                    f"trtexec could not use the CUDA graph that was asked for: {warning}"
                )
            if "unstable" in warning or "bound by" in warning:
                self.context.emit("note", f"trtexec: {warning.partition(', with')[0]}")
        wanted = [name for name in TIMES if name not in self.options.traits().lacks]
        samples = {name: [query[TIMES[name]] / 1000 for query in queries] for name in wanted}
        return samples | {"throughput": [log.metrics["throughput_qps"]]}

    def _dry_run(self, component: Component) -> str:
        if isinstance(component, PlanComponent):
            commands = [self._timing_command(component.path, component.shapes)]
        else:
            source = BuildSource({}, Path("exported.onnx"), {}, {}, False)
            if not isinstance(component, PythonComponent):
                source = build_source(component, self.options, self.context, version=self._version)
            saved = Path(ENGINE_FILE)
            timing = self._timing_command(saved, _timed_shapes(source))
            commands = [self._build_command(source, saved), timing]
        if self.options.nsys:
            commands[-1] = under_nsys(commands[-1], Path("profile.nsys-rep"))
        lines = [f"dry run, for trtexec {self.versions['trtexec']}:", *map(shlex.join, commands)]
        return "\n    ".join(lines)

    def _build_command(self, source: BuildSource, target: Path) -> list[str]:
        flags = build_flags(self.options, self._version, source, self._plugins)
        return [self._program, f"--onnx={source.path}", f"--saveEngine={target}", *flags]

    def _timing_command(self, path: Path, shapes: Mapping[str, Shape]) -> list[str]:
        flags = timing_flags(self.options, self._version, shapes, self._plugins)
        return [self._program, f"--loadEngine={path}", *flags]

    def _find_program(self) -> str:
        written = self.options.program
        places = os.pathsep.join([os.environ.get("PATH", os.defpath), *_USUAL_FOLDERS])
        own = written and paths.find(self.context.root, written)
        if found := shutil.which(own or written or "trtexec", path=places):
            return str(found)
        raise EngineUnavailableError(
            f"there is no {written or 'trtexec'} on PATH or in {' or '.join(_USUAL_FOLDERS)}. "
            "It comes with TensorRT's packages and containers, not its wheels."
        )

    def _ask_version(self) -> str:
        text = _capture([self._program, "--help"]).stdout  # --version exits 1
        if version := trtexec_log.parse(text).version:
            return version
        raise EngineUnavailableError(
            f"{self._program} does not say its version. Set `version`. It printed: {text[-200:]!r}"
        )


def _capture(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        )
    except OSError as error:
        raise EngineUnavailableError(f"cannot run {command[0]}: {error.strerror}") from error


def _timed_shapes(source: BuildSource) -> dict[str, Shape]:
    return {name: timed for name, (_, timed, _) in source.profile.items()}
