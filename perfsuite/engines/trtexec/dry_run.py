"""The commands that a case would run, as a shell takes them."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from perfsuite.engines.profiles import Shape
from perfsuite.engines.tensorrt.build_source import ENGINE_FILE, BuildSource
from perfsuite.engines.trtexec.commands import Commands, under_nsys

_DEVICES = "CUDA_VISIBLE_DEVICES"


def describe(
    commands: Commands, version: str, model: BuildSource | Path, shapes: Mapping[str, Shape]
) -> str:
    """`model` is what is built, or a saved engine."""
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
