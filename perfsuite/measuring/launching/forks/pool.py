"""The fork servers that are running, shared among the cases.

Forks have their first server's address layout and hash seed, and so perhaps a speed in common.
So a case gets another family of servers for all that is to count as new evidence.
"""

from collections import defaultdict
from collections.abc import Generator
from dataclasses import asdict, dataclass, field
from functools import partial

from perfsuite.base.files import digest_value
from perfsuite.environments.environment import Environment, log_event
from perfsuite.errors import CaseError
from perfsuite.host.machine import available_memory
from perfsuite.measuring.connection import Worker, spawn
from perfsuite.measuring.launching.forks.routes import Leg, Route, Routes
from perfsuite.measuring.launching.forks.server import ForkServer

_SHARE_OF_MEMORY = 1 / 6  # of what was available at the start
_MOST_SERVERS = 80


@dataclass(eq=False)
class Family:
    """A server that was started plainly, and the servers that descend from it."""

    environment: str
    first: Leg
    servers: dict[Route, ForkServer] = field(default_factory=dict)
    served: set[str] = field(default_factory=set)  # cases
    is_starting: bool = False

    @property
    def is_busy(self) -> bool:
        forks = sum(server.forks for server in self.servers.values())
        return self.is_starting or forks >= len(self.servers) > 0

    def close(self) -> None:
        while self.servers:
            self.servers.popitem()[1].worker.close()


class ForkServers:
    """The running fork servers. Past their share of memory, the least recently used are closed."""

    def __init__(self) -> None:
        self._routes: dict[str, Routes] = defaultdict(partial(Routes, {}))
        self._families: list[Family] = []  # the one that was used last comes last
        self._most_bytes = _SHARE_OF_MEMORY * available_memory()

    def routes(self, environment: Environment) -> Routes:
        return self._routes[_key(environment)]

    def family(
        self, environment: Environment, route: Route, case: str, kept: Family | None
    ) -> Family:
        """Return `kept` if it can serve, and else a family that is new to the case."""
        for broken in [
            f for f in self._families if not all(s.worker.is_running for s in f.servers.values())
        ]:
            self._close(broken)
        wanted = _key(environment), route[0]
        fitting = [f for f in self._families if (f.environment, f.first) == wanted]
        if kept is None or kept not in fitting:
            fresh = (f for f in reversed(fitting) if case not in f.served and not f.is_starting)
            kept = next(fresh, None) or Family(*wanted)
        kept.served.add(case)
        self._families = [*(each for each in self._families if each is not kept), kept]
        return kept

    def server(
        self, family: Family, environment: Environment, route: Route, timeout: float
    ) -> Generator[None, None, ForkServer | None]:
        """Start the route's servers, yielding at each wait. On None, `routes` has the reason."""
        server, family.is_starting = None, True
        try:
            for part in (route[:length] for length in range(1, len(route) + 1)):
                if part not in family.servers:
                    try:
                        yield from self._start(family, environment, part, timeout)
                    except CaseError as error:
                        self.routes(environment).refuse(part, str(error))
                        return None
                server = family.servers[part]
            self._shrink_to(self._most_bytes)
        finally:
            family.is_starting = False
        return server

    def make_room(self) -> None:
        self._shrink_to(0)

    def close(self) -> None:
        while self._families:
            self._close(self._families[-1])

    def _start(
        self, family: Family, environment: Environment, route: Route, timeout: float
    ) -> Generator[None, None, None]:
        if parent := family.servers.get(route[:-1]):
            worker = parent.fork(timeout=timeout)
        else:
            worker = Worker(partial(spawn, environment), timeout=timeout, emit=log_event)
        try:
            server = ForkServer(worker, route[-1], parent)
            yield
            server.await_imports()
        except BaseException:
            worker.close()
            raise
        # The other side of a ranking may have started the same one meanwhile.
        if family.servers.setdefault(route, server) is not server:
            worker.close()

    def _shrink_to(self, most_bytes: float) -> None:
        for family in [each for each in self._families if not each.is_busy]:
            servers = [server for each in self._families for server in each.servers.values()]
            if sum(each.size for each in servers) > most_bytes or len(servers) > _MOST_SERVERS:
                self._close(family)

    def _close(self, family: Family) -> None:
        self._families.remove(family)
        family.close()


def _key(environment: Environment) -> str:
    return digest_value(repr(asdict(environment)))
