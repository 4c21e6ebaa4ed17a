"""Answers the parent's requests, one at a time."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfsuite.worker import imports, protocol
from perfsuite.worker.drivers import Driver
from perfsuite.worker.drivers.sequential import Sequential
from perfsuite.worker.own_code import OwnCode
from perfsuite.worker.probes import memory
from perfsuite.worker.probes.load import timed_load
from perfsuite.worker.protocol import Message
from perfsuite.worker.survey import survey

if TYPE_CHECKING:
    from perfsuite.job import Job
    from perfsuite.sdk.call_watch import CallWatch


class Server:
    """Each public method is a request."""

    _job: Job
    _driver: Driver
    _watch: CallWatch | None = None

    def __init__(
        self, scratch: Path, emit: Callable[[str, str], None], own_code: OwnCode | None
    ) -> None:
        self._own_code = own_code
        self._scratch = scratch
        self._emit = emit

    def probe(self, spec: Message) -> Message:
        self._open(spec)
        self._job.probe()
        return {"versions": self._versions()}

    def load(self, spec: Message, prepared: Message | None) -> Message:
        self._open(spec)
        if prepared is None and (prepared := self._job.prepare()):
            return {"prepared": prepared}
        call, seconds = timed_load(self._job, prepared)
        if hasattr(self._job, "watch"):  # an older commit's has none
            self._watch = self._job.watch()
        self._driver = Sequential(self._job, call, self._watch.look if self._watch else None)
        return {"seconds": seconds, **self._job.facts()}

    def survey(self, spec: Message, calls: bool, of: list[str]) -> Message:
        def run() -> None:
            self._open(spec)
            call = self._job.load(self._job.prepare())
            if calls:
                call()

        return survey(run, of)

    def sample(self, **how: Any) -> Message:
        return {"samples": self._driver.sample(**how)}

    def findings(self) -> Message:
        return self._watch.findings() if self._watch else {"non_finite": None, "notes": []}

    def memory(self) -> Message:
        return memory.peaks()

    def inputs(self) -> Message:
        return protocol.pack(self._job.inputs(), self._scratch)

    def outputs(self, inputs: Message) -> Message:
        arrays = {name: value["array"] for name, value in protocol.unpack(inputs).items()}
        return protocol.pack(self._job.outputs(arrays), self._scratch)

    def trace(self) -> Message:
        return protocol.pack(self._job.trace(), self._scratch)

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
        return {"versions": self._versions(), "details": details, "own_files": loaded}

    def close(self) -> Message:
        self._job.close()
        return {}

    def _versions(self) -> dict[str, str]:
        return imports.library_versions() | self._job.versions()

    def _open(self, spec: Message) -> None:
        from perfsuite.job import Job

        self._job = Job(spec, self._emit)


def serve(config: dict[str, Any]) -> None:
    imports.arrange_path(overlay=config["overlay"], project=config["project_path"])
    own_code = OwnCode(**config["own_code"]) if config["own_code"] else None
    if own_code:
        own_code.install()
    for descriptor in (config["requests"], config["replies"]):
        os.set_inheritable(descriptor, False)
    replies = os.fdopen(config["replies"], "wb")

    def send(message: Message) -> None:
        replies.write(protocol.encode(message))
        replies.flush()

    server = Server(
        Path(config["scratch"]), lambda kind, text: send({"event": kind, "text": text}), own_code
    )
    for line in os.fdopen(config["requests"], "rb"):
        request = protocol.decode(line)
        try:
            answer = {"reply": getattr(server, request.pop("op"))(**request)}
        except BaseException as error:  # a workload may even raise SystemExit
            answer = _describe_failure(error)
        send(answer)


def _describe_failure(error: BaseException) -> Message:
    if category := getattr(error, "perfsuite_category", None):
        return {"error": str(error), "category": category}
    import traceback

    # Only the last lines of output are kept, so the way into the job is left out.
    frames, here = error.__traceback__, str(Path(__file__).parent)
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(here):
        frames = frames.tb_next
    with contextlib.suppress(OSError, ValueError):
        traceback.print_exception(type(error), error, frames, file=sys.stderr)
    summary = f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, MemoryError):
        summary = f"the worker ran out of memory ({summary})"
    return {"error": summary, "category": "exception"}
