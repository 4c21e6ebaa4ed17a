"""Spells trtexec's commands for each of its versions."""

import math
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from perfsuite.engines.profiles import Profile, Shape
from perfsuite.engines.tensorrt.build_source import ENGINE_FILE, BuildSource, Version
from perfsuite.engines.trtexec.arguments import WEAKLY_TYPED, holds, joined, listing
from perfsuite.engines.trtexec.options import TrtexecOptions

_DEVICES = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Commands:
    program: str
    version: Version
    options: TrtexecOptions
    plugins: list[Path]

    def build(self, model: Path, engine: Path, flags: list[str]) -> list[str]:
        """`flags` are those of `build_flags`."""
        files = [f"--onnx={model}", f"--saveEngine={engine}"]
        return [self.program, *joined(files + self._shared_flags(), flags)]

    def build_flags(self, profile: Profile, *, needs_fp16_flag: bool) -> list[str]:
        """List the flags that decide what is built, apart from the plug-ins."""
        options, version = self.options, self.version
        flags = ["--skipInference" if version >= (8, 6) else "--buildOnly"]
        if version < (10, 0) or needs_fp16_flag or holds(options.build_arguments, WEAKLY_TYPED):
            flags += ["--fp16"] * (options.fp16 and version < (11, 0))
        elif version < (11, 0):
            flags.append("--stronglyTyped")
        if not options.tf32:
            flags.append("--noTF32")
        if options.workspace:
            mebibytes = math.ceil(options.workspace / 2**20)  # with a suffix, 10.1 on reads bytes
            flags.append(
                f"--{'memPoolSize=workspace:' if version >= (8, 4) else 'workspace='}{mebibytes}"
            )
        for index, bound in enumerate(("min", "opt", "max")):
            shapes = {name: spell(bounds[index]) for name, bounds in profile.items()}
            flags += listing(f"--{bound}Shapes", shapes)
        return joined(flags, options.build_arguments)

    def timing(self, engine: Path, shapes: Mapping[str, Shape]) -> list[str]:
        options, asked = self.options, self.options.modes()
        if self.version < (11, 0):
            modes = {
                "--useCudaGraph": asked.cuda_graph,
                "--useSpinWait": asked.spin_wait,
                "--noDataTransfers": not asked.data_transfers,
                # Or a profile takes the place of the times.
                "--separateProfileRun": holds(
                    options.arguments, ("--dumpProfile", "--exportProfile")
                ),
            }
        else:
            modes = {
                "--noCudaGraph": not asked.cuda_graph,
                "--noSpinWait": not asked.spin_wait,
                "--includeDataTransfers": asked.data_transfers,
            }
        modes[f"--avgRuns={options.average_runs}"] = bool(options.average_runs)
        flags = [
            f"--loadEngine={engine}",
            f"--warmUp={options.warmup_time * 1000:g}",
            f"--duration={options.duration:g}",
            *(flag for flag, wanted in modes.items() if wanted),
            *listing("--shapes", {name: spell(shape) for name, shape in shapes.items()}),
            *self._shared_flags(),
        ]
        return [self.program, *joined(flags, options.arguments)]

    def _shared_flags(self) -> list[str]:
        flag = "--staticPlugins" if self.version >= (8, 6) else "--plugins"
        return [f"{flag}={path}" for path in self.plugins] + ["--verbose"] * self.options.verbose


def under_nsys(command: list[str], report: Path) -> list[str]:
    output = str(report).replace("%", "%%")  # nsys expands it
    tracing = ["--trace=cuda,nvtx", "--cuda-graph-trace=node", "--force-overwrite=true"]
    return ["nsys", "profile", *tracing, f"--output={output}", *command]


def spell(shape: Shape) -> str:
    return "x".join(map(str, shape))


def dry_run(
    commands: Commands, version: str, model: BuildSource | Path, shapes: Mapping[str, Shape]
) -> str:
    """Spell a case's commands for a shell. `model` is what is built, or a saved engine."""
    options, steps = commands.options, []
    if isinstance(model, Path):
        engine = model
    else:
        is_a_file = options.save_engine and not options.save_engine.endswith("/")
        engine = Path(str(options.save_engine) if is_a_file else ENGINE_FILE)
        flags = commands.build_flags(model.profile, needs_fp16_flag=model.needs_fp16_flag)
        build = commands.build(model.path, engine, flags)
        steps.append(under_nsys(build, Path("build.nsys-rep")) if options.nsys_build else build)
    timing = commands.timing(engine, shapes)
    steps.append(under_nsys(timing, Path("profile.nsys-rep")) if options.nsys else timing)
    devices = f"{_DEVICES}={shlex.quote(os.environ[_DEVICES])} " if _DEVICES in os.environ else ""
    heading = f"dry run, for trtexec {version}, less the temporary files of inputs and times:"
    return "\n    ".join([heading, *(devices + shlex.join(step) for step in steps)])
