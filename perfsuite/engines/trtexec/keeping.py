"""What the user asks to see or keep: logs, profiles and the built engine."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from perfsuite.base.paths import destination, with_slashes
from perfsuite.engines.trtexec.options import TrtexecOptions
from perfsuite.engines.trtexec.program import Listener
from perfsuite.errors import CaseError
from perfsuite.sdk import Context


class Keeper:
    def __init__(self, options: TrtexecOptions, context: Context, model: str) -> None:
        """`model` begins the names of the files."""
        self._options, self._context, self._model = options, context, model

    def make_room(self) -> None:
        """Before a build, so that a wrong path does not cost one."""
        options = self._options
        if options.log_folder:
            _require_folder("log_folder", self._path(options.log_folder))
        if options.save_engine:
            target = self._engine_target("")
            if target.suffix == ".onnx":
                raise CaseError(f"save_engine would write an engine to {target}. Use .engine.")
            _require_folder("save_engine", target.parent)

    @contextmanager
    def log(self, stage: str) -> Iterator[Listener]:
        """Written line by line, so that a run that fails or hangs leaves its log too."""
        options, file = self._options, None

        def listen(line: str) -> None:
            is_average = options.average_runs and "] Average on " in line
            if options.show_log or options.verbose or (is_average and stage == "timing"):
                self._context.emit("progress", line.rstrip())
            if file:
                file.write(line)

        with ExitStack() as stack:
            if options.log_folder:
                folder = self._path(options.log_folder)
                _require_folder("log_folder", folder)
                path = folder / f"{self._new_name(stage)}.log"
                file = stack.enter_context(path.open("x", encoding="utf-8", buffering=1))
                self._context.emit("note", f"trtexec's logs are in {folder}")
            yield listen

    def new_report(self, stage: str) -> Path:
        return self._context.cache.workspace("profiles") / f"{self._new_name(stage)}.nsys-rep"

    def save_engine(self, built: Path, build: str) -> None:
        if not self._options.save_engine:
            return
        target = self._engine_target(build)
        partial = target.with_name(f".{os.urandom(8).hex()}.tmp")
        try:
            shutil.copyfile(built, partial)
            partial.replace(target)
        except OSError as error:
            raise CaseError(f"cannot save the engine as {target}: {error.strerror}") from error
        finally:
            partial.unlink(missing_ok=True)
        self._context.emit("note", f"the engine was saved as {target}")

    def _engine_target(self, build: str) -> Path:
        written = with_slashes(self._options.save_engine or "")
        path = self._path(written)
        is_folder = written.endswith("/") or path.is_dir()
        return path / f"{self._model}-{build[:8]}.engine" if is_folder else path

    def _new_name(self, stage: str) -> str:
        return f"{self._model}-{time.strftime('%Y%m%dT%H%M%S')}-{os.urandom(3).hex()}-{stage}"

    def _path(self, written: str) -> Path:
        return destination(self._context.root, written)


def _require_folder(key: str, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CaseError(f"{key} needs the folder {folder}: {error.strerror}") from error
    if not os.access(folder, os.W_OK):
        raise CaseError(f"{key} needs the folder {folder}, which may not be written to")
