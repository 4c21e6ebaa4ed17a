"""Gets a case loaded in a new worker, which is forked where that is safe and saves time."""

import sys
import time
from collections.abc import Generator

from perfsuite.base.files import digest_value
from perfsuite.errors import CaseError
from perfsuite.measuring.connection import Worker
from perfsuite.measuring.forks.pool import ForkServers
from perfsuite.measuring.forks.routes import Imports, Route
from perfsuite.measuring.forks.server import ForkServer
from perfsuite.measuring.observations import Observations
from perfsuite.worker.protocol import Message


class Loading:
    def __init__(self, side: Observations, *, may_fork: bool) -> None:
        self.worker: Worker | None = None
        self._side = side
        self._subject = subject = side.subject
        self._may_fork = may_fork and subject.case.may_fork and sys.platform == "linux"
        self._environment = subject.environment(side.on_event)
        self._servers = subject.host.shared(ForkServers)
        self._routes = self._servers.routes(self._environment)
        self._case = digest_value(subject.spec)
        self.server: ForkServer | None = None  # that forked the worker
        self.seconds_for_servers = 0.0  # that it waited

    def steps(self) -> Generator[None, None, Message]:
        """Yields whenever it has to wait, so that another side can load meanwhile."""
        known = self._routes.learned.get(self._case) if self._may_fork else Imports()
        imports = known or Imports()
        while True:
            served = self._routes.with_shared_legs(imports)
            worker = yield from self._start(served.route)
            if imports.route and not self.server:
                known = self._routes.learned.setdefault(self._case, imports)
            stops = None if known else self._routes.stops_after(imports.route)
            spec, prepared = self._subject.spec, self._side.prepared
            if self._subject.leaves_footprint:
                worker.request("start_footprint")
            worker.send("load", spec=spec, prepared=prepared, stops=stops)
            yield
            reply = worker.receive()
            if "stopped" in reply:
                imports.go_on(reply["imports"])
            elif "prepared" in reply:
                # It has exported or downloaded, so its memory and imports are not typical.
                self._side.prepared, imports = reply["prepared"], known or Imports()
                self._side.add_imports(reply["imported"])
            else:
                break
            worker.close()
        if not known:
            self._routes.learn(self._case, imports, reply["imports"])
        done_before = self.server.seconds if self.server else {}
        reply["seconds"] += sum(done_before.get(step, 0) for step in served.timed)
        return reply

    def _start(self, route: Route) -> Generator[None, None, Worker]:
        side, timeout = self._side, self._subject.case.settings.timeout
        self.server = None
        if route and not self._routes.refusal(route):
            family = self._servers.family(self._environment, route, self._case, side.family)
            side.family = family
            start = time.monotonic()
            server = yield from self._servers.server(family, self._environment, route, timeout)
            self.seconds_for_servers += time.monotonic() - start
            try:
                if server:
                    self.worker, self.server = (
                        server.fork(timeout=timeout, emit=side.on_event),
                        server,
                    )
                    return self.worker
            except CaseError as error:
                self._routes.refuse(route, f"it could not be forked: {str(error).splitlines()[0]}")
        if why := self._routes.refusal(route):
            side.note(f"each launch does its own imports, as {why}")
        self.worker = self._subject.start_worker(side.on_event)
        return self.worker
