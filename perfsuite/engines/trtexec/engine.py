"""Builds once with trtexec, then times the saved engine in each launch."""

import dataclasses
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from perfsuite.base import paths
from perfsuite.base.files import digest_files
from perfsuite.base.units import RATE, SECONDS
from perfsuite.base.variables import GPU_NAME_VARIABLE
from perfsuite.engines.onnx_graph import precision_of_weights
from perfsuite.engines.profiles import Shape
from perfsuite.engines.tensorrt.build_source import (
    ENGINE_FILE,
    BuildSource,
    build_source,
    review_nodes,
)
from perfsuite.engines.tensorrt.profiler import TrtexecProfiler
from perfsuite.engines.trtexec import log as trtexec_log
from perfsuite.engines.trtexec import program
from perfsuite.engines.trtexec.arguments import check_arguments
from perfsuite.engines.trtexec.commands import Commands, dry_run, under_nsys
from perfsuite.engines.trtexec.keeping import Keeper
from perfsuite.engines.trtexec.loaded import LoadedPlan, Survey, survey
from perfsuite.engines.trtexec.options import TrtexecOptions
from perfsuite.engines.trtexec.precision import precision
from perfsuite.engines.trtexec.queries import Queries
from perfsuite.errors import CaseError, EngineUnavailableError, NotMeasuredError
from perfsuite.sdk import Profiler, as_onnx
from perfsuite.sdk.components import (
    Component,
    OnnxComponent,
    PlanComponent,
    PythonComponent,
    Tensors,
)
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.engine import Engine, LoadedComponent
from perfsuite.sdk.metric import Figures, Metric

_ASSUMED_VERSION = "10.0"  # in a dry run, which may not ask
_KEYS_OF_A_BUILD = ("fp16", "tf32", "workspace", "build_arguments", "save_engine", "nsys_build")

_LOG_FILE = "build.log"

# Our metrics, by their keys in the file of --exportTimes.
_TIMES = {
    "latency": "latencyMs",
    "compute_time": "computeMs",
    "h2d_time": "h2dMs",
    "d2h_time": "d2hMs",
}
_FIRST_TO_LEAVE_OUT_WARM_UP = (8, 5)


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
        options, root = self.options, self.context.root
        check_arguments(options.build_arguments, options.arguments)
        plugins = [paths.require(root, each) for each in options.plugins or ()]
        if options.dry_run:
            path, version = options.program or "trtexec", options.version or _ASSUMED_VERSION
        else:
            path = program.find(options.program, root)
            version = options.version or program.ask_version(path)
            if (options.nsys or options.nsys_build) and not shutil.which("nsys"):
                raise EngineUnavailableError("there is no nsys on PATH. Install Nsight Systems.")
        major, minor, *_ = map(int, f"{version}.0".split("."))
        self._commands = Commands(path, (major, minor), options, plugins)
        self.versions["trtexec"] = version
        self.details |= options.modes()._asdict()

    def probe(self) -> None:
        if not self.options.dry_run:
            self._rehearse(None)

    def review(self, components: Mapping[str, Component]) -> None:
        for component in components.values():
            review_nodes(component, self.options, self.context, self._commands.version)

    def prepare(self, component: Component) -> Prepared:
        if self.options.dry_run:
            raise NotMeasuredError(self._dry_run(component))
        self._keeper(component).make_room()
        if self.options.build_arguments or self.options.arguments or self.options.version:
            self._rehearse(component)
        if isinstance(component, PlanComponent):
            self._note_unused_keys()
            prepared: Prepared = {"engine": str(component.path), "shapes": component.shapes}
            sized, build_arguments = component.shapes, []
        else:
            source = self._source(component)
            prepared = self._build(component, source)
            sized, build_arguments = source.shapes, self.options.build_arguments
        queries = self._queries(component, prepared)
        found = survey(queries, self._commands.version, sized, build_arguments)
        if found.why_unfed:
            self.context.emit("note", f"trtexec runs on its own random values: {found.why_unfed}")
        for name in queries.users_files:
            self.context.emit("note", f"--loadInputs gives {name!r} other values than the workload")
        return prepared | {"survey": dataclasses.asdict(found)}

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        if isinstance(component, PlanComponent):
            draw_inputs = component.draw_inputs
        else:
            model = as_onnx(component, prepared)
            self.details["builds"] = [Path(prepared["engine"]).parents[1].name]

            def draw_inputs(_: object, /) -> Tensors:  # an engine has lost the names of its axes
                return model.draw_inputs(model.signature())

        self._build_report = prepared.get("report")
        found = Survey(**prepared["survey"])
        plan = LoadedPlan(self._queries(component, prepared), found, draw_inputs)
        dtypes = [*found.dtypes.values(), prepared.get("precision")]
        plan.precision = precision(self.options, dtypes)
        return plan

    def profiler(self, loaded: Mapping[str, Any]) -> Profiler:
        (plan,) = loaded.values()
        return TrtexecProfiler(partial(plan.queries.timed, plan.feed(plan.inputs)))

    def figures(self, loaded: Mapping[str, LoadedPlan]) -> Figures:
        (plan,) = loaded.values()
        reports = [self._build_report] if self._build_report else []
        if self.options.nsys:
            reports.append(plan.queries.keeper.new_report("timing"))
            plan.queries.timed(plan.feed(plan.inputs), [], report=reports[-1])
        if reports:
            where = " and ".join(map(str, reports))
            raise NotMeasuredError(
                f"profiled into {where}. Profiling distorts times: none is kept."
            )
        return self._take_times(plan)

    def _rehearse(self, component: Component | None) -> None:
        """Try the options before the export and the build. The shapes, being ours, can wait."""
        commands, root, nowhere = self._commands, self.context.root, Path(ENGINE_FILE)
        if not isinstance(component, PlanComponent):
            is_flag = isinstance(component, OnnxComponent) and self.options.fp16
            flags = commands.build_flags({}, needs_fp16_flag=is_flag)
            program.rehearse(commands.build(nowhere, nowhere, flags), root, "the build")
        program.rehearse(commands.timing(nowhere, {}), root, "the timed run")

    def _build(self, component: Component, source: BuildSource) -> Prepared:
        keeper, shapes = self._keeper(component), _timed_shapes(source)
        self._commands.timing(Path(ENGINE_FILE), shapes)  # raises if `arguments` contradict them
        report = keeper.new_report("build") if self.options.nsys_build else None
        return source.prepared | {
            "engine": str(self._built_engine(source, keeper, report)),
            "shapes": shapes,
            "precision": precision_of_weights(source.path),
            "report": report and str(report),
        }

    def _built_engine(self, source: BuildSource, keeper: Keeper, report: Path | None) -> Path:
        """Build once for each model, set of flags and platform.

        With `report`, it is built anew under nsys, and no other run gets that build.
        """
        commands, context = self._commands, self.context
        flags = commands.build_flags(source.profile, needs_fp16_flag=source.needs_fp16_flag)
        was_cached = True

        def build(folder: Path) -> None:
            nonlocal was_cached
            was_cached = False
            context.emit("progress", "building with trtexec")
            command = commands.build(source.path, folder / ENGINE_FILE, flags)
            command = under_nsys(command, report) if report else command
            with keeper.log("build") as listen:
                log = program.run(command, context.root, listen)
            (folder / _LOG_FILE).write_text(log, encoding="utf-8")

        key = {
            "model": source.key(),
            "flags": flags,
            "plugins": digest_files(commands.plugins),
            "platform": [os.environ.get(GPU_NAME_VARIABLE), self.versions["trtexec"]],
            "files": [ENGINE_FILE, _LOG_FILE],
        }
        folder = context.cache.fetch(
            "engines", key | {"report": str(report)} if report else key, build
        )
        if was_cached:
            with (
                keeper.log("build") as listen,
                (folder / _LOG_FILE).open(encoding="utf-8") as lines,
            ):
                for line in lines:
                    listen(line)
        keeper.save_engine(folder / ENGINE_FILE, folder.parent.name)
        return folder / ENGINE_FILE

    def _take_times(self, plan: LoadedPlan) -> Figures:
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "times.json")
            text = plan.queries.timed(plan.feed(plan.inputs), [f"--exportTimes={file}"])
            queries = json.loads(file.read_bytes()) if file.exists() else []
        log, options = trtexec_log.parse(text), self.options
        if self._commands.version < _FIRST_TO_LEAVE_OUT_WARM_UP:
            queries = [
                each for each in queries if each["startComputeMs"] >= options.warmup_time * 1000
            ]
        if not queries or not log.metrics.get("throughput_qps"):
            raise CaseError("trtexec passed but gave no times. `show_log = true` shows its log.")
        for remark in trtexec_log.remarks(log.warnings):
            self.context.emit("note", remark)
        wanted = [name for name in _TIMES if name not in options.traits().lacks]
        samples = {name: [query[_TIMES[name]] / 1000 for query in queries] for name in wanted}
        return samples | {"throughput": [log.metrics["throughput_qps"]]}

    def _note_unused_keys(self) -> None:
        usual = TrtexecOptions()
        if keys := [k for k in _KEYS_OF_A_BUILD if getattr(self.options, k) != getattr(usual, k)]:
            self.context.emit("note", f"a saved engine runs as it was built, whatever {keys} say")

    def _dry_run(self, component: Component) -> str:
        describe = partial(dry_run, self._commands, self.versions["trtexec"])
        if isinstance(component, PlanComponent):
            return describe(component.path, component.shapes)
        if isinstance(component, PythonComponent):
            return describe(BuildSource({}, Path("exported.onnx"), {}, {}, False), {})
        source = self._source(component)
        return describe(source, _timed_shapes(source))

    def _source(self, component: Component) -> BuildSource:
        return build_source(component, self.options, self.context, version=self._commands.version)

    def _queries(self, component: Component, prepared: Prepared) -> Queries:
        command = self._commands.timing(Path(prepared["engine"]), prepared["shapes"])
        can_dump = self._commands.version >= (8, 6)
        return Queries(command, self.context.root, self._keeper(component), can_dump)

    def _keeper(self, component: Component) -> Keeper:
        assert isinstance(component, OnnxComponent | PlanComponent | PythonComponent)
        name = component.name if isinstance(component, PythonComponent) else component.path.stem
        return Keeper(self.options, self.context, name)


def _timed_shapes(source: BuildSource) -> dict[str, Shape]:
    return {name: timed for name, (_, timed, _) in source.profile.items()}
