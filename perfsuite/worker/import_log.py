"""Notes the libraries that a case imports while it loads, so that a fork server can do so first.

The project's own modules are never among them: they run in every launch, as they would ship.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys
from _thread import get_ident
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from time import perf_counter
from types import FrameType, ModuleType
from typing import Any, TypedDict

from perfsuite.worker.open_watch import OpenWatch
from perfsuite.worker.probes.memory import status_bytes

# Every import of a module that is not loaded yet goes through its `_find_and_load`.
_MACHINERY: Any = sys.modules["_frozen_importlib"]


def step_of(name: str, variables: Mapping[str, str | None]) -> str:
    """Encode one import, with the variables that the case had set or unset by then."""
    return json.dumps([name, variables], sort_keys=True)


def is_into_perfsuite(step: str) -> bool:
    return _is_ours(json.loads(step)[0])


def take_step(step: str) -> float:
    """Do and time one import. Put the variables back, as each launch sets them itself."""
    name, variables = json.loads(step)
    before = {key: os.environ.get(key) for key in variables}
    _set_variables(variables)
    start = perf_counter()
    importlib.import_module(name)
    seconds = perf_counter() - start
    _set_variables({k: v for k, v in before.items() if os.environ.get(k) == variables[k]})
    return seconds


def _set_variables(variables: Mapping[str, str | None]) -> None:
    for key, value in variables.items():
        if value is None:
            os.environ.pop(key, None)
        else:
            os.environ[key] = value


class Places:
    """Tells a library's files from the project's. Made before any of the project's code runs."""

    def __init__(self, project: Sequence[str]) -> None:
        own = tuple(f"{folder}{os.sep}" for folder in project)
        installed = str(Path(os.__file__).parent)
        self._is_library = dict.fromkeys(own, False)
        for entry in (f"{each}{os.sep}" for each in sys.path if each):
            is_installed = "-packages" in entry or entry.startswith(installed)
            self._is_library[entry] = is_installed or not entry.startswith(own)

    def is_own(self, module: str, file: object) -> bool:
        if not (isinstance(file, str) and file.startswith(os.sep)) or _is_ours(module):
            return False
        nearest = max(filter(file.startswith, self._is_library), key=len, default="")
        return not self._is_library.get(nearest)


class ImportReport(TypedDict):
    libraries: dict[str, float]  # the seconds of each step
    light: dict[str, float]  # the steps into the standard library and perfsuite
    timed: list[str]  # the steps that count in the load time
    inner: dict[str, dict[str, float]]  # the modules that each library's step brought in
    reads_own_files: bool  # A step has opened a file in the project's folder, such as `.env`.


class ImportLog:
    """Logs imports until the case does what a library might notice and a server would not do."""

    def __init__(
        self, places: Places, stops: Collection[Sequence[str]], stop: Callable[[], None]
    ) -> None:
        """Arrange to call `stop` before the import that would complete one of `stops`."""
        self._is_timed = False
        self._places, self._stops, self._stop = places, [list(each) for each in stops], stop
        self._libraries: dict[str, float] = {}
        self._light: dict[str, float] = {}
        self._timed: list[str] = []
        self._inner: dict[str, dict[str, float]] = {}
        self._variables = dict(os.environ)
        self._globals: dict[str, dict[str, object]] = {}
        self._state = _process_state()
        self._has_ended = self._reads_own_files = False
        self._watch: OpenWatch | None = None
        self._thread = get_ident()
        self._import = _MACHINERY._find_and_load

    def report(self) -> ImportReport:
        inner = {step: self._inner.get(step, {}) for step in self._libraries}
        return ImportReport(
            libraries=self._libraries,
            light=self._light,
            timed=self._timed,
            inner=inner,
            reads_own_files=self._reads_own_files,
        )

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Count the imports inside this block in the load time."""
        self._is_timed = True
        yield
        self._is_timed = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        with ExitStack() as stack:
            with suppress(OSError), os.scandir(Path.cwd()) as entries:
                # The watch tries itself out on its first file, which must not be the project's.
                files = [Path(__file__), *(Path(each) for each in entries if each.is_file())]
                self._watch = stack.enter_context(closing(OpenWatch(files)))
            stack.enter_context(_importing_with(self._on_import))
            yield

    def _on_import(self, name: str, *arguments: object) -> Any:
        if self._has_ended or name in sys.modules or get_ident() != self._thread:
            return self._import(name, *arguments)
        if _is_ours(name):
            module = self._import(name, *arguments)
            self._note(self._light, step_of(name, {}), 0)
            return module
        self._has_ended = self._state != _process_state()
        if self._has_ended or not self._is_installed(name.partition(".")[0]):
            return self._import(name, *arguments)
        is_light = name.partition(".")[0] in sys.stdlib_module_names
        self._has_ended = not is_light and self._is_patched()
        step = step_of(name, {} if is_light else _changes(self._variables, os.environ))
        if not self._has_ended and [*self._libraries, step] in self._stops:
            self._note(self._libraries, step, 0)
            self._stop()
        self._has_opened_own_files()  # That was the project's own doing.
        start = perf_counter()
        with self._as_one_step(self._inner.setdefault(step, {})):
            module = self._import(name, *arguments)
        self._note(self._light if is_light else self._libraries, step, perf_counter() - start)
        self._reads_own_files |= self._has_opened_own_files() and not self._has_ended
        if not is_light:
            watched = {*self._globals, name, name.partition(".")[0]} & sys.modules.keys()
            self._globals = {each: dict(_globals_of(each)) for each in watched}
        return module

    @contextmanager
    def _as_one_step(self, inner: dict[str, float]) -> Iterator[None]:
        def timed(name: str, *arguments: object) -> Any:
            if name in sys.modules:
                return self._import(name, *arguments)
            inner[name], start = 0, perf_counter()
            module = self._import(name, *arguments)
            inner[name] = round(perf_counter() - start, 3)
            return module

        modules, variables = set(sys.modules), dict(os.environ)
        try:
            with _importing_with(timed):
                yield
        finally:
            self._state = _process_state()
            self._variables |= _changes(variables, os.environ)  # type: ignore[arg-type]
            files = ((n, _globals_of(n).get("__file__")) for n in sys.modules.keys() - modules)
            self._has_ended |= any(self._places.is_own(*each) for each in files)

    def _has_opened_own_files(self) -> bool:
        """Say whether any was opened since this was last asked, or may have been.

        The source of the importing code does not count. A library reads that whenever it records
        a stack.
        """
        if not self._watch:
            return True
        opened = self._watch.opened()
        frame: FrameType | None = sys._getframe()
        while opened and frame:
            opened.discard(Path(frame.f_code.co_filename))
            frame = frame.f_back
        return bool(opened)

    def _note(self, steps: dict[str, float], step: str, seconds: float) -> None:
        if not self._has_ended:
            steps[step] = seconds
            self._timed += [step] * self._is_timed

    def _is_installed(self, package: str) -> bool:
        try:
            spec = importlib.util.find_spec(package)
        except (ImportError, ValueError):
            return False
        if spec is None:
            return False
        files = [spec.origin, *(spec.submodule_search_locations or ())]
        return not any(self._places.is_own(package, file) for file in files)

    def _is_patched(self) -> bool:
        """Say whether one of a library's globals has been replaced since it was imported."""
        for module, then in self._globals.items():
            now = _globals_of(module)
            if any(now.get(key) is not value for key, value in then.items()):
                return True
        return False


@contextmanager
def _importing_with(function: Callable[..., Any]) -> Iterator[None]:
    before, _MACHINERY._find_and_load = _MACHINERY._find_and_load, function
    try:
        yield
    finally:
        _MACHINERY._find_and_load = before


def _process_state() -> object:
    """Read the folder, the finders and VmLib, which rises with each native library opened."""
    finders = [each for each in sys.meta_path if not _is_ours(type(each).__module__)]
    return Path("/proc/self/cwd").readlink(), finders, status_bytes("self", b"VmLib")


def _changes(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str | None]:
    return {key: after.get(key) for key in {*before, *after} if before.get(key) != after.get(key)}


def _globals_of(name: str) -> Mapping[str, object]:
    module = sys.modules.get(name)
    # Not vars(): a lazy module would take it as the signal to load.
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] in ("perfsuite", "__mp_main__")  # the latter is boot.py
