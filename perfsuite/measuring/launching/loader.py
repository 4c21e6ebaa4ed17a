"""Gets a case loaded in a new worker, which is forked where that is safe and saves time."""

import sys
import time
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from perfsuite.base.files import digest_value
from perfsuite.errors import CaseError
from perfsuite.measuring.connection import Worker
from perfsuite.measuring.launching.forks.pool import Family, ForkServers
from perfsuite.measuring.launching.forks.routes import Imports, Route
from perfsuite.measuring.launching.forks.server import ForkServer
from perfsuite.measuring.observations import Observations
from perfsuite.worker.server import Exported, Server, Stopped

if TYPE_CHECKING:
    from perfsuite.job import Facts


@dataclass(frozen=True)
class Started:
    facts: "Facts"
    seconds_imported: float  # by its fork server, of what would count in its load time
    seconds_waited: float  # for fork servers
    seconds_of_servers: float  # that new ones would take


class Loader:
    """Loads one side's case for each of its launches, of which one is alive at a time.

    It remembers what has been exported or downloaded, and which fork servers the trial uses.
    """

    def __init__(self, side: Observations, prepared: Mapping[str, Any] | None = None) -> None:
        self.side, self.prepared = side, prepared
        self._subject = side.subject
        self._case = digest_value(self._subject.spec)
        self._servers = self._subject.host.shared(ForkServers)
        self._family: Family | None = None
        self._server: ForkServer | None = None

    @property
    def has_forked(self) -> bool:
        return self._server is not None

    def start_trial(self) -> None:
        """Give the next launch other fork servers, and so another memory layout."""
        self._family = None

    def load(self, *, may_fork: bool) -> Generator[Worker | None, None, Started]:
        """Yield at each wait, so that another side can load meanwhile, with any new worker."""
        self._server, self._seconds_waited = None, 0.0
        self._environment = self._subject.environment(self.side.on_event)
        routes = self._routes = self._servers.routes(self._environment)
        may_fork = may_fork and self._subject.case.may_fork and sys.platform == "linux"
        known = routes.learned.get(self._case) if may_fork else Imports()
        imports = known or Imports()
        while True:
            served = routes.with_shared_legs(imports)
            worker = yield from self._start(served.route)
            yield worker  # so that it is closed, whatever goes wrong from here on
            if imports.route and not self._server:
                known = routes.learned.setdefault(self._case, imports)
            stops = None if known else routes.stops_after(imports.route)
            if self._subject.leaves_footprint:
                worker.ask(Server.start_footprint)
            await_reply = worker.start(Server.load, self._subject.spec, self.prepared, stops)
            yield None
            reply = await_reply()
            if isinstance(reply, Stopped):
                imports.go_on(reply.imports)
            elif isinstance(reply, Exported):
                self.prepared, imports = reply.prepared, known or Imports()
                self.side.add_imports(reply.imported)
            else:
                break
            worker.close()
        if not known and reply.imports:
            routes.learn(self._case, imports, reply.imports)
        seconds: Mapping[str, float] = self._server.seconds if self._server else {}
        imported = sum(seconds.get(step, 0) for step in served.timed)
        return Started(reply.facts, imported, self._seconds_waited, sum(seconds.values()))

    def _start(self, route: Route) -> Generator[None, None, Worker]:
        side, timeout = self.side, self._subject.case.settings.timeout
        self._server = None
        if route and not self._routes.refusal(route):
            family = self._servers.family(self._environment, route, self._case, self._family)
            self._family, start = family, time.monotonic()
            server = yield from self._servers.server(family, self._environment, route, timeout)
            self._seconds_waited += time.monotonic() - start
            try:
                if server:
                    worker, self._server = server.fork(timeout=timeout, emit=side.on_event), server
                    return worker
            except CaseError as error:
                self._routes.refuse(route, f"it could not be forked: {str(error).splitlines()[0]}")
        if why := self._routes.refusal(route):
            side.note(f"each launch does its own imports, as {why}")
        return self._subject.start_worker(side.on_event)
