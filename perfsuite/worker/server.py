"""Answers the parent's requests, one at a time."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfsuite.worker import forking, imports
from perfsuite.worker.failure import describe_failure
from perfsuite.worker.footprint import Footprint, Footprints
from perfsuite.worker.import_log import ImportLog, ImportReport, Places, take_step
from perfsuite.worker.layout import shuffle_memory
from perfsuite.worker.messages import Message, Reply, Request
from perfsuite.worker.own_code import OwnCode
from perfsuite.worker.pages import ResidentPages
from perfsuite.worker.probes.memory import Peaks
from perfsuite.worker.protocol import Activity, Channel, activity_of, doing
from perfsuite.worker.starting import Start

if TYPE_CHECKING:
    from perfsuite.job import Facts, Job, Member, Spec

_LINES = "lines"


@dataclass(frozen=True)
class Loaded(Message):
    facts: Facts
    seconds: float  # from a new process, which for a fork is its server
    was_cold: bool
    imports: ImportReport | None = None


@dataclass(frozen=True)
class Exported(Message):
    """The worker has exported or downloaded, so its memory and its imports are not typical."""

    prepared: Mapping[str, Any]
    imported: Sequence[str]


@dataclass(frozen=True)
class Stopped(Message):
    """The worker has ended at an import that a fork server has done already."""

    imports: ImportReport


@dataclass(frozen=True)
class Description(Message):
    """What a worker has loaded, and what it has seen of its calls."""

    versions: Mapping[str, str]
    details: Mapping[str, Any]
    own_files: Sequence[str] = ()  # of the project, from the top of its checkout
    imported: Sequence[str] = ()  # in a comparison, by any of its processes


@dataclass(frozen=True)
class Findings(Message):
    notes: Sequence[str]
    # Each entry is an output, "NaN" or "Inf", and the first call in which it held that.
    non_finite: Sequence[tuple[str, str, int]] | None
    looks_cached: bool


@dataclass(frozen=True)
class Profile(Message):
    rows: Sequence[dict[str, Any]]  # one for each node
    paths: Sequence[tuple[Sequence[str], float]]  # for a flame graph, each with its seconds
    traces: Sequence[str]  # their files


class Server:
    """A worker's state, and the requests that every case needs.

    A request may also name a method of another class in this package, such as a driver's. The
    server then makes one object of that class, which gets the server and lasts as long as it does.
    """

    job: Job

    def __init__(
        self, config: Mapping[str, Any], job_of: Callable[[str], type[Job]], start: Start
    ) -> None:
        self.peaks, self._start, self._job_of = Peaks(), start, job_of
        self._channel = Channel(config["requests"], config["replies"])
        self._answerers: dict[type, Any] = {Server: self}
        self._pages: ResidentPages | None = None  # of its fork server
        self.scratch = Path(config["scratch"])
        self._take_side(config)

    def _take_side(self, config: Mapping[str, Any]) -> None:
        self.job_type = self._job_of(config["package"])
        self._project = config["project_path"]
        imports.arrange_path(self._project)
        self._own_code = OwnCode(**config["own_code"]) if config["own_code"] else None
        if self._own_code or config["replaces"] or "PERFSUITE_POOLS" in os.environ:
            imports.bring_children_along(config["replaces"])
        self._use_scratch(str(self.scratch))
        self._places = Places(self._project)

    def serve(self, until: str | None = None) -> None:
        """Answer requests. The one that `until` names is left for the caller to answer."""
        for request in self._channel.requests():
            if request.method == until:
                return
            self._channel.send(self._answer(request))
        os._exit(0)  # The parent has gone.

    def _answer(self, request: Request) -> Message:
        owner, _, name = request.method.rpartition(".")
        kind = pkgutil.resolve_name(owner)
        method = getattr(kind, name)
        try:
            if kind not in self._answerers:
                self._answerers[kind] = kind(self)
            return Reply(method(self._answerers[kind], *request.arguments, **request.keywords))
        except BaseException as error:  # A workload may even raise SystemExit.
            job = self.job if activity_of(method).uses_own_inputs else None
            return describe_failure(error, job, self._project)

    def _use_scratch(self, folder: str) -> None:
        self.scratch = Path(folder)
        if self._own_code:
            self._own_code.follow_descendants(self.scratch)

    def join(self, root: str, config: Mapping[str, Any]) -> None:
        """Become one side's, after a fork from a server that both sides share."""
        with self._start.timed():
            os.chdir(root)
            self._take_side(config)

    def shuffle(self, seed: int) -> None:
        shuffle_memory(seed)

    def preload(self, steps: Sequence[str]) -> dict[str, float] | str:
        """Become a fork server. Return the seconds of each import, or why it cannot be one."""
        inherited = forking.open_descriptors()
        with self._start.timed():
            seconds = {step: take_step(step) for step in steps}
        if hazard := forking.hazard(inherited):
            return f"its imports {hazard}"
        self.peaks.keep()
        self._pages = ResidentPages()
        return seconds

    def fork(self, parent: int, pipes: Sequence[int], scratch: str) -> int:
        """Fork a worker, and return its pid. The fork replies too, on its own pipe."""
        assert self._pages is not None
        if (pid := forking.fork(parent, pipes, self._channel.descriptors)) == 0:
            self._channel.owner = os.getpid()
            self._use_scratch(scratch)
            self._pages.map_files()
        return pid

    def wait(self, pid: int, options: int) -> int | None:
        changed = os.waitid(os.P_PID, pid, options | os.WNOHANG)
        if changed is None:
            return None
        return changed.si_status * (1 if changed.si_code == os.CLD_EXITED else -1)

    def new_job(self, spec: Spec) -> Job:
        return self.job_type(spec, self._channel.emit, self.scratch)

    def try_out(self, spec: Spec) -> Mapping[str, str]:
        """Start the engine without loading the model, and return the libraries' versions."""
        self.job = self.new_job(spec)
        self.job.try_out()
        return self._versions()

    @doing(Activity("listing the workload's cases"))
    def members(self, spec: Spec) -> Sequence[Member]:
        return self.new_job(spec).members()

    @doing(Activity("loading"))
    def load(
        self, spec: Spec, prepared: Mapping[str, Any] | None, stops: Sequence[Sequence[str]] | None
    ) -> Loaded | Exported | Stopped | None:
        """Load the case. With `stops`, report imports, and end at any that a fork server has.

        A workload may hold the call to time in its midst. So `Loaded` is sent from within the
        load, later requests are answered there too, and what this returns then answers `leave`.
        """

        def stop() -> None:
            assert log is not None
            self._channel.send(Reply(Stopped(log.report())))
            os._exit(0)

        def serve_loaded() -> None:
            loading.close()
            self._unshare_memory()  # With a log it is put off, as the worker may stop early.
            self.watch, start = self.job.watch(), self._start
            report = log.report() if log else None
            loaded = Loaded(self.job.facts(), start.seconds, start.was_cold, report)
            self._channel.send(Reply(loaded))
            self.serve(until=f"{__name__}:{Server.leave.__qualname__}")

        log = None if stops is None else ImportLog(self._places, stops, stop)
        with ExitStack() as loading:
            if log:
                loading.enter_context(log.listening())
            with self._start.timed():
                self.job = self.new_job(spec)
                if prepared is None and (prepared := self.job.prepare()):
                    return Exported(prepared, self._imported())
            if log is None:
                self._unshare_memory()
            loading.enter_context(self._start.timed())
            if log:
                loading.enter_context(log.timed())
            self.job.load(prepared, serve_loaded)
        return None

    @doing(Activity("the end of the launch"))
    def leave(self) -> None:
        """Let the workload end what it began around the calls. See `load`, which answers this."""

    def _unshare_memory(self) -> None:
        if self._pages:
            self._pages.copy_the_rest()

    def start_footprint(self) -> None:
        self._footprints = Footprints(self._places)

    def footprint(self) -> Footprint:
        return self._footprints.report()

    def follow_lines(self, files: Sequence[str]) -> None:
        from perfsuite.worker.children import perfsuite_lines

        perfsuite_lines.start(str(self.scratch / _LINES), files)

    def lines_run(self) -> Mapping[str, list[int]]:
        from perfsuite.worker.children import perfsuite_lines

        return perfsuite_lines.read(str(self.scratch / _LINES))

    def start_memory_of_calls(self) -> None:
        self.peaks.start_calls()

    def memory(self) -> Mapping[str, int]:
        return self.peaks.read()

    def wants_more_calls(self, floors: Mapping[str, float]) -> bool:
        return self.job.wants_more_calls(floors)

    def figures(self) -> Mapping[str, list[float]]:
        return self.job.figures()

    def findings(self) -> Findings:
        return Findings(**self.watch.findings())

    def stages(self) -> tuple[Mapping[str, float], Sequence[str]]:
        """Return the seconds of each stage of one more call, and the files that it has left."""
        folder = self.scratch / "artifacts"
        folder.mkdir(exist_ok=True)
        return self.job.stages(folder), sorted(map(str, folder.iterdir()))

    def profile(self) -> None:
        self.job.profile()

    def end_profile(self) -> Profile:
        folder = self.scratch / "traces"
        folder.mkdir()
        rows = self.job.end_profile(folder)
        return Profile(rows, self.job.profiled_paths(rows), sorted(map(str, folder.iterdir())))

    def describe(self) -> Description:
        proof, loaded = self._own_code.proof() if self._own_code else ({}, [])
        details = self.job.details() | proof
        if libraries := imports.gpu_libraries():
            details["gpu_libraries"] = libraries
        return Description(self._versions(), details, loaded, self._imported())

    def close(self) -> None:
        self.job.close()

    def _imported(self) -> list[str]:
        return self._own_code.imported() if self._own_code else []

    def _versions(self) -> dict[str, str]:
        return imports.library_versions() | self.job.versions()
