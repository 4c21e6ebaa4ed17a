"""Answers the parent's requests, one at a time."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfsuite.worker import forking, imports, protocol, spool
from perfsuite.worker.channel import Channel
from perfsuite.worker.drivers import Driver
from perfsuite.worker.drivers.load import Load
from perfsuite.worker.drivers.sequential import Sequential
from perfsuite.worker.drivers.streaming import Streaming
from perfsuite.worker.failure import describe_failure
from perfsuite.worker.import_log import ImportLog, Places, take_step
from perfsuite.worker.own_code import OwnCode
from perfsuite.worker.pages import ResidentPages
from perfsuite.worker.probes import memory
from perfsuite.worker.probes.growth import Growth
from perfsuite.worker.probes.load import timed_load
from perfsuite.worker.protocol import Message

if TYPE_CHECKING:
    from perfsuite.job import Job
    from perfsuite.sdk.call_watch import CallWatch

_SPOOL_SECONDS = 0.5  # of one request, so that `timeout` in effect limits one call


class Server:
    """Each public method is a request."""

    _job: Job
    _driver: Driver
    _load_driver: Load
    _watch: CallWatch | None = None
    _pages: ResidentPages | None = None  # of its fork server

    def __init__(self, config: Message, channel: Channel) -> None:
        self._channel = channel
        self._peaks = memory.Peaks()
        self._growth = Growth()
        imports.arrange_path(config["project_path"])
        self._own_code = OwnCode(**config["own_code"]) if config["own_code"] else None
        if self._own_code or config["replaces"]:
            imports.bring_children_along(config["replaces"])
        self._use_scratch(config["scratch"])
        self._places = Places(config["project_path"])

    def _use_scratch(self, folder: str) -> None:
        self._scratch = Path(folder)
        if self._own_code:
            self._own_code.follow_descendants(self._scratch)

    def preload(self, steps: list[str]) -> Message:
        """Become a fork server."""
        inherited = forking.open_descriptors()
        seconds = {step: take_step(step) for step in steps}
        if hazard := forking.hazard(inherited):
            return {"hazard": f"its imports {hazard}"}
        self._peaks.keep()
        self._pages = ResidentPages()
        return {"seconds": seconds}

    def fork(self, parent: int, pipes: list[int], scratch: str) -> Message:
        """The server and the fork both reply, each on its own pipe."""
        assert self._pages is not None
        if (pid := forking.fork(parent, pipes, self._channel.descriptors)) == 0:
            self._use_scratch(scratch)
            self._pages.map_files()
        return {"pid": pid}

    def wait(self, pid: int, options: int) -> Message:
        """`waitid` on a fork."""
        changed = os.waitid(os.P_PID, pid, options | os.WNOHANG)
        if changed is None:
            return {"status": None}
        return {"status": changed.si_status * (1 if changed.si_code == os.CLD_EXITED else -1)}

    def probe(self, spec: Message) -> Message:
        self._open(spec)
        self._job.probe()
        return {"versions": self._versions()}

    def load(
        self, spec: Message, prepared: Message | None, stops: list[list[str]] | None
    ) -> Message:
        """With `stops`, it tells its imports, and ends early at any that a fork server has."""
        if stops is None:
            return self._load(spec, prepared)

        def stop() -> None:
            self._channel.send({"reply": {"imports": log.report(), "stopped": True}})
            os._exit(0)

        log = ImportLog(self._places, stops, stop)
        with log.listening():
            return self._load(spec, prepared, log) | {"imports": log.report()}

    def _load(
        self, spec: Message, prepared: Message | None, log: ImportLog | None = None
    ) -> Message:
        self._open(spec)
        if prepared is None and (prepared := self._job.prepare()):
            return {"prepared": prepared, "imported": self._imported()}
        if log:
            log.is_timed = True
        else:  # one that may yet stop early puts it off
            self._unshare_memory()
        call, seconds = timed_load(self._job, prepared)
        if log:
            log.is_timed = False
        self._unshare_memory()
        if hasattr(self._job, "watch"):  # an older commit's has none
            self._watch = self._job.watch()
        job, tells_each = self._job, spec.get("times_each_call", False)
        self._look = self._watch.look if self._watch else None
        steps = hasattr(job, "latest_input")  # an older commit's cannot be called one by one
        if steps and (job.may_stream or job.varies or tells_each):
            self._driver = Streaming(job, call, self._look, tells_each=tells_each)
        else:
            self._driver = Sequential(job, call, self._look)
        return {"seconds": seconds, "steps": steps, **job.facts()}

    def _unshare_memory(self) -> None:
        if self._pages:
            self._pages.copy_the_rest()

    def start_footprint(self) -> Message:
        from perfsuite.worker.footprint import Footprint

        self._footprint = Footprint(self._places)
        return {}

    def footprint(self) -> Message:
        return self._footprint.report()

    def sample(self, **how: Any) -> Message:
        return self._sampled(self._driver.sample(**how), how["calls"] * how["count"])

    def start_load(self, callers: int, seed: int) -> Message:
        self._load_driver = Load(self._job, self._look, callers, seed)
        return {}

    def window(self, calls: int, rate: float | None) -> Message:
        return self._sampled([self._load_driver.window(calls, rate)], calls)

    def idle_window(self, calls: int, rate: float | None) -> Message:
        return self._load_driver.idle_window(calls, rate)

    def _sampled(self, samples: list[Any], calls: int) -> Message:
        self._growth.add_calls(calls)
        return {"samples": samples, "growth": self._growth.per_call, "grown": self._growth.in_all}

    def can_share_a_core(self) -> Message:
        with self._peaks.paused():
            return {"can": self._driver.can_share_a_core()}

    def findings(self) -> Message:
        return self._watch.findings() if self._watch else {"non_finite": None, "notes": []}

    def memory(self) -> Message:
        return self._peaks.read()

    def inputs(self) -> Message:
        return protocol.pack(self._job.inputs(), self._scratch)

    def outputs(self, inputs: Message) -> Message:
        arrays = {name: value["array"] for name, value in protocol.unpack(inputs).items()}
        with self._peaks.paused():
            return protocol.pack(self._job.outputs(arrays), self._scratch)

    def trace(self) -> Message:
        return protocol.pack(self._job.trace(), self._scratch)

    def spool(self, path: str, start: int, end: int) -> Message:
        """Adds the outputs of some more of its inputs to the file."""
        deadline = time.monotonic() + _SPOOL_SECONDS
        with self._peaks.paused(), Path(path).open("ab") as stream:
            for index in range(start, end):
                outputs = self._job.outputs_at(index)
                spool.write(stream, self._job.latest_input(), outputs)
                if time.monotonic() > deadline:
                    break
        return {"next": index + 1}

    def follow(self, tokens: list[list[int]], index: int) -> Message:
        with self._peaks.paused():
            return {"agrees": self._job.follow(tokens, index)}

    def score(self, target: str, path: str) -> Message:
        named = (spool.plain(outputs) for _, outputs in spool.read(Path(path)))
        outputs = (each["output"] if [*each] == ["output"] else each for each in named)
        with self._peaks.paused():
            return {"score": self._job.score(target, outputs)}

    def oracle(self) -> Message:
        return protocol.pack(self._job.oracle(), self._scratch)

    def figures(self) -> Message:
        return self._job.figures()

    def stages(self) -> Message:
        folder = self._scratch / "artifacts"
        folder.mkdir(exist_ok=True)
        return {"seconds": self._job.stages(folder), "files": sorted(map(str, folder.iterdir()))}

    def profile(self) -> Message:
        self._job.profile()
        return {}

    def end_profile(self) -> Message:
        folder = self._scratch / "traces"
        folder.mkdir()
        return {"nodes": self._job.end_profile(folder), "files": sorted(map(str, folder.iterdir()))}

    def describe(self) -> Message:
        proof, loaded = self._own_code.proof() if self._own_code else ({}, [])
        details = self._job.details() | proof
        if libraries := imports.gpu_libraries():
            details["gpu_libraries"] = libraries
        used = {"own_files": loaded, "imported": self._imported()}
        return {"versions": self._versions(), "details": details, **used}

    def close(self) -> Message:
        self._job.close()
        return {}

    def _imported(self) -> list[str]:
        return self._own_code.imported() if self._own_code else []

    def _versions(self) -> dict[str, str]:
        return imports.library_versions() | self._job.versions()

    def _open(self, spec: Message) -> None:
        from perfsuite.job import Job

        self._job = Job(spec, self._channel.emit)


def serve(config: dict[str, Any]) -> None:
    channel = Channel(config["requests"], config["replies"])
    server = Server(config, channel)
    for request in channel.requests():
        op = request.pop("op")
        try:
            answer = {"reply": getattr(server, op)(**request)}
        except BaseException as error:  # a workload may even raise SystemExit
            calls_on_own_inputs = op in ("sample", "window", "trace", "spool")
            job = getattr(server, "_job", None) if calls_on_own_inputs else None
            answer = describe_failure(error, job, config["project_path"])
        channel.send(answer)
