"""The fork servers that are running, shared among the cases and their sides.

Forks have their first server's hash seed and the addresses of its libraries, and so perhaps a
speed in common. That cancels between two sides that share the server. A side with servers of its
own needs another family of them for all that is to count as new evidence.
"""

from collections import defaultdict
from collections.abc import Generator
from dataclasses import asdict, dataclass, field
from functools import partial

from perfsuite.base.files import digest_value
from perfsuite.environments.environment import Environment, log_event
from perfsuite.errors import CaseError
from perfsuite.host.machine import available_memory, usable_cores
from perfsuite.measuring.connection import Worker, spawn
from perfsuite.measuring.launching.forks.routes import Costly, Leg, Route, Routes
from perfsuite.measuring.launching.forks.server import ForkServer
from perfsuite.worker.import_log import is_into_perfsuite
from perfsuite.worker.server import Server

_SHARE_OF_MEMORY = 1 / 6  # of what was available at the start
_MOST_SERVERS = 80

# One server's place in a chain: the key of its environment, and its imports.
Link = tuple[str, Leg]
Chain = tuple[Link, ...]


@dataclass(eq=False)
class Family:
    """A server that was started plainly, and the servers that descend from it."""

    first: Link
    servers: dict[Chain, ForkServer] = field(default_factory=dict)
    served: set["Lease"] = field(default_factory=set)
    starting: int = 0  # sides that wait for one of its servers

    @property
    def is_busy(self) -> bool:
        forks = sum(server.forks for server in self.servers.values())
        return bool(self.starting) or forks >= len(self.servers) > 0

    def close(self) -> None:
        while self.servers:
            self.servers.popitem()[1].worker.close()


@dataclass(eq=False)
class Lease:
    """The families from which one case's sides are forked, until it asks for others."""

    families: dict[Link, Family] = field(default_factory=dict)
    will_move_on: bool = False

    @property
    def wants_spare(self) -> bool:
        """Sides with a family each keep two cores busy already."""
        return self.will_move_on and len(self.families) == 1


class ForkServers:
    """The running fork servers. Past their share of memory, the least recently used are closed."""

    def __init__(self) -> None:
        self._routes: dict[str, Routes] = defaultdict(partial(Routes, Costly()))
        self._families: list[Family] = []  # the one that was used last comes last
        self._has_spare_cores = usable_cores() > 1
        self._most_bytes = _SHARE_OF_MEMORY * available_memory()

    def routes(self, environment: Environment) -> Routes:
        return self._routes[_key(environment)]

    def server(
        self,
        lease: Lease,
        own: Environment,
        common: Environment | None,
        route: Route,
        timeout: float,
    ) -> Generator[None, None, ForkServer | None]:
        """Start the route's servers, yielding at each wait. On None, `routes` has the reason.

        With a `common` environment, the libraries are imported there, and only the last server
        is the side's `own`.
        """
        chain = _chain(own, common, route)
        family = self._family(chain[0], lease)
        # Imports use one core, so the next family's cost no time if they are done at the same time.
        is_lacking = chain not in family.servers and self._has_spare_cores and lease.wants_spare
        families = [family, self._spare(chain[0], lease)] if is_lacking else [family]
        for each in families:
            each.starting += 1
        try:
            for length in range(1, len(chain) + 1):
                part = chain[:length]
                environment = common if common and part != chain else own
                for each in [each for each in families if part not in each.servers]:
                    each.servers[part] = _start(
                        part, environment, each.servers.get(part[:-1]), timeout
                    )
                servers = [each.servers[part] for each in families]
                if not all(server.is_ready for server in servers):
                    yield
                    for server in servers:
                        server.await_imports()
            self._shrink_to(self._most_bytes)
        except CaseError as error:
            self.routes(own).refuse(route[:length], str(error))
            for each in families:
                if failed := each.servers.pop(part, None):
                    failed.worker.close()
            return None
        finally:
            for each in families:
                each.starting -= 1
        return servers[0]

    def make_room(self) -> None:
        self._shrink_to(0)

    def close(self) -> None:
        while self._families:
            self._close(self._families[-1])

    def _family(self, first: Link, lease: Lease) -> Family:
        """Return the lease's family if it can still serve, and else one that is new to it."""
        for each in [family for family in self._families if not family.starting]:
            if not all(server.worker.is_running for server in each.servers.values()):
                self._close(each)
        if (family := lease.families.get(first)) is None or family not in self._families:
            family = lease.families[first] = self._fresh(first, lease) or Family(first)
        family.served.add(lease)
        self._families = [*(each for each in self._families if each is not family), family]
        return family

    def _spare(self, first: Link, lease: Lease) -> Family:
        """Return the family that the lease gets next. A new one is the first to give way."""
        if (family := self._fresh(first, lease)) is None:
            self._families.insert(0, family := Family(first))
        return family

    def _fresh(self, first: Link, lease: Lease) -> Family | None:
        fresh = (f for f in reversed(self._families) if f.first == first and lease not in f.served)
        return next(fresh, None)

    def _shrink_to(self, most_bytes: float) -> None:
        for family in [each for each in self._families if not each.is_busy]:
            servers = [server for each in self._families for server in each.servers.values()]
            if sum(each.size for each in servers) > most_bytes or len(servers) > _MOST_SERVERS:
                self._close(family)

    def _close(self, family: Family) -> None:
        self._families.remove(family)
        family.close()


def _chain(own: Environment, common: Environment | None, route: Route) -> Chain:
    if common is None:
        return tuple((_key(own), leg) for leg in route)
    # perfsuite's own modules come last, as the side may be another commit of perfsuite.
    ours = tuple(filter(is_into_perfsuite, route[-1]))
    libraries = (*route[:-1], tuple(step for step in route[-1] if step not in ours))
    return (*((_key(common), leg) for leg in libraries), (_key(own), ours))


def _start(
    chain: Chain, environment: Environment, parent: ForkServer | None, timeout: float
) -> ForkServer:
    if parent:
        worker = parent.fork(timeout=timeout)
    else:
        worker = Worker(partial(spawn, environment), timeout=timeout, emit=log_event)
    try:
        if chain[-1][0] != chain[0][0]:
            worker.ask(Server.join, str(environment.root), environment.worker_config)
        return ForkServer(worker, chain[-1][1], parent)
    except BaseException:
        worker.close()
        raise


def _key(environment: Environment) -> str:
    return digest_value(repr(asdict(environment)))
