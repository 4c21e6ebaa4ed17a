"""trtexec's options, spelled for each version."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, ClassVar

from perfsuite.engines.profiles import Shape
from perfsuite.engines.tensorrt.build_source import BuildOptions, BuildSource
from perfsuite.sdk import JOB, UNDER_TEST, Count, Doc, Duration, Names, PathText, Traits
from perfsuite.sdk.options import SettingText

Version = tuple[int, int]

# Our metrics, by their keys in the file of --exportTimes.
TIMES = {
    "latency": "latencyMs",
    "compute_time": "computeMs",
    "h2d_time": "h2dMs",
    "d2h_time": "d2hMs",
}


@dataclass(frozen=True, kw_only=True)
class TrtexecOptions(BuildOptions):
    NOT_IN_FINGERPRINT: ClassVar[frozenset[str]] = BuildOptions.NOT_IN_FINGERPRINT | {
        "program",
        "verbose",
        "version",
    }

    program: Annotated[
        PathText | None, UNDER_TEST, Doc("The default is looked for in the usual places.")
    ] = None
    version: Annotated[
        SettingText | None, UNDER_TEST, Doc('As in "10.8". The default is asked of it.')
    ] = None
    # The next three have other defaults on 11 than on 10, so they are always spelled out.
    cuda_graph: Annotated[bool, UNDER_TEST] = False
    spin_wait: Annotated[bool, UNDER_TEST] = False
    data_transfers: Annotated[bool, UNDER_TEST] = True
    warmup_time: Annotated[Duration, JOB] = 0.2
    duration: Annotated[Duration, JOB] = 3.0
    average_runs: Annotated[Count | None, UNDER_TEST, Doc("Groups only the lines of its log.")] = (
        None
    )
    verbose: Annotated[bool, UNDER_TEST] = False
    build_arguments: Annotated[Names, UNDER_TEST] = field(default_factory=list)
    arguments: Annotated[Names, UNDER_TEST, Doc("More arguments for the timed run.")] = field(
        default_factory=list
    )
    dry_run: Annotated[bool, UNDER_TEST, Doc("Shows the commands, and runs nothing.")] = False
    nsys: Annotated[
        bool, UNDER_TEST, Doc("Profiles with Nsight Systems, and keeps no figures.")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.version and not re.fullmatch(r"\d{1,2}(\.\d{1,3}){0,3}", self.version):
            raise ValueError(f'version is {self.version!r}. Write it like "10.8".')

    def traits(self) -> Traits:
        lacks = () if self.data_transfers else ("h2d_time", "d2h_time")
        return replace(super().traits(), lacks=lacks, is_called=False)


def build_flags(
    options: TrtexecOptions, version: Version, source: BuildSource, plugins: list[Path]
) -> list[str]:
    flags = ["--skipInference" if version >= (8, 6) else "--buildOnly"]
    if source.needs_fp16_flag or (options.fp16 and version < (10, 0)):
        flags.append("--fp16")
    elif version[0] == 10:
        flags.append("--stronglyTyped")
    if options.workspace:
        mebibytes = math.ceil(options.workspace / 2**20)  # with a suffix, 10.1 on reads bytes
        flags.append(
            f"--{'memPoolSize=workspace:' if version >= (8, 4) else 'workspace='}{mebibytes}"
        )
    if source.profile:
        for index, bound in enumerate(("min", "opt", "max")):
            shapes = {name: bounds[index] for name, bounds in source.profile.items()}
            flags.append(f"--{bound}Shapes={_spell(shapes)}")
    return flags + _plugin_flags(version, plugins) + options.build_arguments


def timing_flags(
    options: TrtexecOptions, version: Version, shapes: Mapping[str, Shape], plugins: list[Path]
) -> list[str]:
    if version < (11, 0):
        modes = {
            "--useCudaGraph": options.cuda_graph,
            "--useSpinWait": options.spin_wait,
            "--noDataTransfers": not options.data_transfers,
        }
    else:
        modes = {
            "--noCudaGraph": not options.cuda_graph,
            "--noSpinWait": not options.spin_wait,
            "--includeDataTransfers": options.data_transfers,
        }
    modes[f"--avgRuns={options.average_runs}"] = bool(options.average_runs)
    modes[f"--shapes={_spell(shapes)}"] = bool(shapes)
    modes["--verbose"] = options.verbose
    lengths = [f"--warmUp={options.warmup_time * 1000:g}", f"--duration={options.duration:g}"]
    chosen = [flag for flag, wanted in modes.items() if wanted]
    return lengths + chosen + _plugin_flags(version, plugins) + options.arguments


def under_nsys(command: list[str], report: Path) -> list[str]:
    output = str(report).replace("%", "%%")  # nsys expands it
    tracing = ["--trace=cuda,nvtx", "--cuda-graph-trace=node", "--force-overwrite=true"]
    return ["nsys", "profile", *tracing, f"--output={output}", *command]


def _plugin_flags(version: Version, plugins: list[Path]) -> list[str]:
    return [f"--{'staticPlugins' if version >= (8, 6) else 'plugins'}={path}" for path in plugins]


def _spell(shapes: Mapping[str, Shape]) -> str:
    return ",".join(
        (f"'{name}'" if ":" in name else name) + ":" + "x".join(map(str, shape))
        for name, shape in shapes.items()
    )
