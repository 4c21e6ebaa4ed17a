"""Builds once with trtexec, then times the saved engine in each launch."""

from __future__ import annotations

import dataclasses
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from perfsuite.base import paths
from perfsuite.base.units import RATE, SECONDS
from perfsuite.engines.profiles import Shape
from perfsuite.engines.tensorrt.build_source import (
    ENGINE_FILE,
    BuildSource,
    build_source,
    review_nodes,
)
from perfsuite.engines.tensorrt.profiler import TrtexecProfiler
from perfsuite.engines.trtexec import dry_run, program
from perfsuite.engines.trtexec.arguments import check_arguments
from perfsuite.engines.trtexec.building import built_engine
from perfsuite.engines.trtexec.commands import Commands
from perfsuite.engines.trtexec.keeping import Keeper
from perfsuite.engines.trtexec.loaded import LoadedPlan
from perfsuite.engines.trtexec.options import TrtexecOptions
from perfsuite.engines.trtexec.precision import precision, weight_types
from perfsuite.engines.trtexec.queries import Queries
from perfsuite.engines.trtexec.survey import Survey, survey
from perfsuite.engines.trtexec.times import take_times
from perfsuite.errors import EngineUnavailableError, NotMeasuredError
from perfsuite.sdk import as_onnx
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
from perfsuite.sdk.profiler import Profiler

_ASSUMED_VERSION = "10.0"  # in a dry run, which may not ask
_KEYS_OF_A_BUILD = ("fp16", "tf32", "workspace", "build_arguments", "save_engine", "nsys_build")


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
        dtypes = [*found.dtypes.values(), *prepared.get("weight_types", ())]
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
        return take_times(plan, self._commands, self.context)

    def _rehearse(self, component: Component | None) -> None:
        """Before the export and the build. The shapes are not known yet, but are our own."""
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
        version = self.versions["trtexec"]
        engine = built_engine(
            source, self._commands, keeper, self.context, version=version, report=report
        )
        return source.prepared | {
            "engine": str(engine),
            "shapes": shapes,
            "weight_types": weight_types(source.path),
            "report": report and str(report),
        }

    def _note_unused_keys(self) -> None:
        usual = TrtexecOptions()
        if keys := [k for k in _KEYS_OF_A_BUILD if getattr(self.options, k) != getattr(usual, k)]:
            self.context.emit("note", f"a saved engine runs as it was built, whatever {keys} say")

    def _dry_run(self, component: Component) -> str:
        describe = partial(dry_run.describe, self._commands, self.versions["trtexec"])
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
