"""Builds an engine from a model, once for each model, set of flags and platform."""

from __future__ import annotations

import os
from pathlib import Path

from perfsuite.base.files import digest_files
from perfsuite.base.variables import GPU_NAME_VARIABLE
from perfsuite.engines.tensorrt.build_source import ENGINE_FILE, BuildSource
from perfsuite.engines.trtexec import program
from perfsuite.engines.trtexec.commands import Commands, under_nsys
from perfsuite.engines.trtexec.keeping import Keeper
from perfsuite.sdk import Context

_LOG_FILE = "build.log"


def built_engine(
    source: BuildSource,
    commands: Commands,
    keeper: Keeper,
    context: Context,
    *,
    version: str,
    report: Path | None,
) -> Path:
    """With `report`, it is built anew under nsys, and no other run gets that build."""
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
        "platform": [os.environ.get(GPU_NAME_VARIABLE), version],
        "files": [ENGINE_FILE, _LOG_FILE],
    }
    folder = context.cache.fetch("engines", key | {"report": str(report)} if report else key, build)
    if was_cached:
        with keeper.log("build") as listen, (folder / _LOG_FILE).open(encoding="utf-8") as lines:
            for line in lines:
                listen(line)
    keeper.save_engine(folder / ENGINE_FILE, folder.parent.name)
    return folder / ENGINE_FILE
