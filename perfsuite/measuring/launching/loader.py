"""Gets a case loaded in a new worker, which is forked where that is safe and saves time."""

import sys
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from perfsuite.base.files import digest_value
from perfsuite.environments.common import common_part
from perfsuite.errors import CaseError
from perfsuite.host.watchdog import Watchdog
from perfsuite.measuring.connection import Worker
from perfsuite.measuring.launching.forks.pool import ForkServers, Lease
from perfsuite.measuring.launching.forks.routes import Imports
from perfsuite.measuring.launching.forks.server import ForkServer
from perfsuite.measuring.observations import Observations
from perfsuite.measuring.shortcuts import FORKS
from perfsuite.worker.server import Exported, Server, Stopped

if TYPE_CHECKING:
    from perfsuite.job import Facts, Spec


@dataclass(frozen=True)
class Loading:
    """How one launch is to load."""

    may_fork: bool = False
    is_timed: bool = False  # Its start then counts, and later launches may be forked.
    is_alone: bool = False  # Nothing else may load meanwhile.
    lease: Lease = field(default_factory=Lease)
    layout: int | None = None  # Two sides share their servers, and then draw this layout.
    around_servers: Callable[[], AbstractContextManager[None]] = nullcontext  # while they import


@dataclass(frozen=True)
class Started:
    facts: "Facts"
    seconds: float  # from a new process to the loaded case, with its fork servers' imports
    seconds_imported: float  # by its fork server, of what would count in its load time
    seconds_waited: float  # for fork servers
    seconds_of_servers: float  # that new ones would take


class Loader:
    """Loads one side's case for each of its launches, of which one is alive at a time.

    It remembers what has been exported or downloaded.
    """

    def __init__(self, side: Observations, prepared: Mapping[str, Any] | None = None) -> None:
        self.side, self.prepared = side, prepared
        self._subject = side.subject
        self._case = digest_value(self._subject.spec)
        self._servers = self._subject.host.shared(ForkServers)
        self._server: ForkServer | None = None
        self._is_warm = False

    @property
    def has_forked(self) -> bool:
        return self._server is not None

    @property
    def has_a_route(self) -> bool:
        """Say whether the case, which must have been loaded, could be forked."""
        imports = self._routes.learned.get(self._case)
        return bool(self._subject.case.may_fork and imports and imports.route)

    def load(self, how: Loading) -> Generator[Worker | None, None, Started]:
        """Yield at each wait, so that another side can load meanwhile, with any new worker."""
        self._server, self._seconds_waited = None, 0.0
        self._environment = self._subject.environment(self.side.on_event)
        routes = self._routes = self._servers.routes(self._environment)
        can_fork = self._subject.case.may_fork and sys.platform == "linux"
        may_fork, learns = can_fork and how.may_fork, can_fork and (how.may_fork or how.is_timed)
        known = routes.learned.get(self._case) if learns else Imports()
        imports = known or Imports()
        while True:
            served = routes.with_shared_legs(imports) if may_fork else Imports()
            with how.around_servers():
                worker = yield from self._start(served, how)
            yield worker  # so that it is closed, whatever goes wrong from here on
            if served.route and not self._server:
                known = routes.learned.setdefault(self._case, imports)
            stops = None if known else routes.stops_after(imports.route) if may_fork else []
            if self._server and how.layout is not None:
                worker.ask(Server.shuffle, how.layout)
            if self._subject.leaves_footprint:
                worker.ask(Server.start_footprint)
            if self._subject.followed_files:
                worker.ask(Server.follow_lines, self._subject.followed_files)
            spec: Spec = {**self._subject.spec, "refused": sorted(self.side.refused)}
            await_reply = worker.start(Server.load, spec, self.prepared, stops)
            yield None
            reply = await_reply()
            assert reply is not None
            if isinstance(reply, Stopped):
                imports.go_on(reply.imports)
            elif isinstance(reply, Exported):
                self.prepared, imports = reply.prepared, known or Imports()
                self.side.add_imports(reply.imported)
            elif how.is_timed and reply.was_cold and not self._is_warm:
                # Only one side may have been cold, and compiling raises the peak memory too.
                self._is_warm = True
            else:
                break
            worker.close()
        self._is_warm = True
        if not known and reply.imports:
            routes.learn(self._case, imports, reply.imports)
        seconds: Mapping[str, float] = self._server.seconds if self._server else {}
        imported = sum(seconds.get(step, 0) for step in served.timed)
        return Started(
            reply.facts, reply.seconds, imported, self._seconds_waited, sum(seconds.values())
        )

    def _start(self, imports: Imports, how: Loading) -> Generator[None, None, Worker]:
        side, timeout, route = self.side, self._subject.case.settings.timeout, imports.route
        self._server = None
        if route and not self._routes.refusal(route):
            own, common, start = self._environment, None, time.monotonic()
            if how.layout is not None and not imports.reads_own_files:
                common = common_part(own, self._subject.host.shared(Watchdog).folder)
            server = yield from self._servers.server(how.lease, own, common, route, timeout)
            self._seconds_waited += time.monotonic() - start
            try:
                if server:
                    worker, self._server = server.fork(timeout=timeout, emit=side.on_event), server
                    side.latest.shortcuts.add(FORKS)
                    return worker
            except CaseError as error:
                self._routes.refuse(route, f"it could not be forked: {str(error).splitlines()[0]}")
        if why := self._routes.refusal(route):
            side.note(f"each launch does its own imports, as {why}")
        return self._subject.start_worker(side.on_event)
