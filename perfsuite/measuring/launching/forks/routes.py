"""What each case of one environment imports, and so which chain of fork servers can serve it."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from perfsuite.worker.import_log import ImportReport, step_of

# One server's imports. It is forked from the server before it, which cases may have in common.
Leg = tuple[str, ...]
Route = tuple[Leg, ...]

_SLOW_STEP = 0.3  # seconds; worth starting a load again for
_WORTH_A_SERVER = 0.05


@dataclass
class Imports:
    """The imports of one case, as far as they have been followed."""

    route: Route = ()
    light: dict[str, None] = field(default_factory=dict)
    timed: set[str] = field(default_factory=set)  # those that count in its load time
    reads_own_files: bool = False  # so only a server that runs in its checkout can do them

    def add(self, report: ImportReport) -> None:
        self.reads_own_files |= report["reads_own_files"]
        self.light |= dict.fromkeys(report["light"])
        self.timed.update(report["timed"])

    def go_on(self, report: ImportReport) -> None:
        """Extend the route to the server at whose last import a worker has stopped."""
        self.add(report)
        self.route += (tuple(report["libraries"]),)


@dataclass(frozen=True)
class Costly:
    """Which imports take long. All environments go by the first to tell, so their routes agree."""

    # This tells of the last of some steps, as the earlier ones may have done most of its work.
    steps: dict[Leg, bool] = field(default_factory=dict)
    modules: dict[str, bool] = field(default_factory=dict)  # that a step brings in


class Routes:
    """Learns each case's route: the chain of fork servers that does its imports in advance."""

    def __init__(self, costly: Costly) -> None:
        self.learned: dict[str, Imports] = {}  # by case
        self._costly = costly
        # With the modules that its last step brings in, and the seconds of each.
        self._slow: dict[Route, dict[str, float]] = {}
        self._refused: dict[Route, str] = {}

    def stops_after(self, route: Route) -> list[Leg]:
        """List other cases' next legs. One serves a case that has asked for all its imports."""
        return [each[-1] for each in self._slow if each[:-1] == route]

    def learn(self, case: str, imports: Imports, report: ImportReport) -> None:
        """Learn the case's route from a worker that loaded it at the end of `imports.route`."""
        imports.add(report)
        leg: Leg = ()
        seconds = 0.0
        for step, taken in report["libraries"].items():
            leg, seconds = (*leg, step), seconds + taken
            so_far = tuple(itertools.chain(*imports.route, leg))
            if self._costly.steps.setdefault(so_far, taken >= _SLOW_STEP):
                imports.route += (leg,)
                self._slow.setdefault(imports.route, report["inner"][step])
                leg, seconds = (), 0
        if imports.route or seconds >= _WORTH_A_SERVER:
            imports.route += ((*leg, *imports.light),)
        self.learned[case] = imports

    def with_shared_legs(self, imports: Imports) -> Imports:
        """Add legs for what cases share, as a lazy library's parts import much the same."""
        shared = Imports(timed=set(imports.timed), reads_own_files=imports.reads_own_files)
        for length, leg in enumerate(imports.route, 1):
            common = tuple(self._in_common(imports.route[:length]))
            if common and not self.refusal((*shared.route, common)):
                shared.route += (common,)
                shared.timed.update(common if leg[-1] in imports.timed else ())
            shared.route += (leg,)
        return shared

    def refuse(self, route: Route, why: str) -> None:
        self._refused[route] = why

    def refusal(self, route: Route) -> str | None:
        return next((why for bad, why in self._refused.items() if route[: len(bad)] == bad), None)

    def _in_common(self, route: Route) -> Iterator[str]:
        """Yield shared steps within one library, as the order of two can pick native code."""
        if route not in self._slow or len(origin := _origins(route[-1])) > 1:
            return
        kin = [
            modules
            for other, modules in self._slow.items()
            if other[:-1] == route[:-1] and _origins(other[-1]) == origin
        ]
        variables = json.loads(route[-1][-1])[1]
        for name, seconds in kin[0].items() if kin[1:] else ():
            is_costly = self._costly.modules.setdefault(name, seconds >= _WORTH_A_SERVER)
            if is_costly and all(name in modules for modules in kin):
                yield step_of(name, variables)


def _origins(leg: Leg) -> set[tuple[str, str]]:
    steps = map(json.loads, leg)
    return {(name.partition(".")[0], repr(variables)) for name, variables in steps}
