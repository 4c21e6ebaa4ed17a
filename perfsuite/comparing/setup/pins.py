"""Gives each side of a case the environment that its own dependency files describe."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from perfsuite.base.files import digest_value
from perfsuite.base.log import log
from perfsuite.environments.amending import asked_for, copies_of_the_project
from perfsuite.environments.build import Build
from perfsuite.environments.conda import Recipe, differing_recipes
from perfsuite.environments.environment import (
    Environment,
    environment_for,
    interpreter_of,
    starting_point,
    users_environment,
)
from perfsuite.environments.pins.files import Listed, read_both
from perfsuite.environments.pins.wanted import amendment_for
from perfsuite.environments.side import SideSetup
from perfsuite.errors import CaseError, SetupError, UsageError
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case, Matrix
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launching.launch import Launch, loaded, on_each
from perfsuite.measuring.launching.loader import Loader
from perfsuite.measuring.observations import Observations
from perfsuite.sdk.options import Traits


class Pins:
    """Gives each of two sides the packages that its own files pin. It reads those files once."""

    def __init__(self, sides: Sequence[SideSetup], lists: Sequence[Listed], host: Host) -> None:
        """Read the pins of two sides, the older first. `lists` are their matrices' `pins`."""
        self._sides, self._host = sides, host
        self._declared = read_both(sides, lists)
        self._recipes = differing_recipes(sides) if None in lists else None
        self._amended: dict[str, SideSetup] = {}

    @property
    def files(self) -> set[str]:
        """Return the files whose pins are applied, from the top of a checkout."""
        return {name for each in self._declared for name in each.files}

    @property
    def recipe_files(self) -> set[str]:
        return {name for recipe in self._recipes or () for name in recipe.names}

    def side_for(self, index: int, case: Case) -> SideSetup:
        """Return one side's set-up for the case. This may load the case, untimed."""
        return _with_what_it_needs(CaseOnSide(case, self._amended_side(index, case), self._host))

    def side_with_all(self, index: int, case: Case) -> SideSetup:
        """Return a side that lacks no package, for work whose needs no load can tell."""
        side = self._amended_side(index, case)
        return replace(side, amendment=side.amendment and replace(side.amendment, rivals=()))

    def for_build(self, index: int, case: Case) -> Environment | None:
        """Return the side's packages, which a build may use, or None if they are the user's."""
        plain = replace(case, engine=replace(case.engine, options={}, traits=Traits()))
        side = self.side_with_all(index, plain)
        if side.amendment is None:
            return None
        try:
            return environment_for(side, plain, self._host)
        except CaseError:
            return None  # the build may be what makes a pinned wheel

    def _amended_side(self, index: int, case: Case) -> SideSetup:
        if self._declared[0].pins == self._declared[1].pins and not self._recipes:
            return self._sides[index]
        key = digest_value([index, case.engine.kind, case.engine.options])
        if key not in self._amended:
            self._amended[key] = self._amend(index, case)
        return self._amended[key]

    def _amend(self, index: int, case: Case) -> SideSetup:
        side = self._sides[index]
        try:
            side = replace(side, recipe=self._recipe(index, case))
            interpreter = interpreter_of(starting_point(side, case, self._host), self._host)
            amendment = amendment_for(
                self._declared[index],
                self._declared[1 - index],
                interpreter,
                is_newer=bool(index),
                projects=[each.name for each in copies_of_the_project(interpreter, side)],
                # Workers run the parent's perfsuite, whichever is pinned.
                settled={"perfsuite", *(pin.name for pin in asked_for(side, case))},
            )
        except SetupError as error:
            return replace(side, failure=str(error))
        except CaseError:
            return side  # the case reports it
        is_needed = amendment.wanted or amendment.rivals or amendment.uncapped or side.recipe
        return replace(side, amendment=amendment) if is_needed else side

    def _recipe(self, index: int, case: Case) -> Recipe | None:
        """Return the side's recipe, unless the user chose an interpreter that overrides it."""
        side = self._sides[index]
        if self._recipes is None or any(each.overrides.python for each in self._sides):
            return None
        if case.engine.options.get("python"):
            chosen = interpreter_of(users_environment(side, case), self._host)
            if not (chosen.prefix / "conda-meta").is_dir():
                return None
        return self._recipes[index]


def in_own_environments(
    builds: Sequence[Build | None],
    sides: Sequence[SideSetup],
    lists: Sequence[Listed],
    job: Matrix,
    host: Host,
) -> list[Build | None]:
    """Give each side's build that side's packages. The pins are read before any build runs."""
    if not (any(builds) and job.cases):
        return list(builds)
    try:
        pins = Pins(sides, lists, host)
    except UsageError:  # the build may be what writes a file that the matrix names
        return list(builds)
    return [
        build and replace(build, environment=pins.for_build(index, job.cases[0]))
        for index, build in enumerate(builds)
    ]


def _with_what_it_needs(subject: CaseOnSide) -> SideSetup:
    """Keep the packages that the side imports without declaring them, and no others."""
    side, amendment = subject.setup, subject.setup.amendment
    try:
        absent = subject.environment().absent if amendment else ()
    except CaseError:
        return side  # the case reports it

    def keeping(names: Collection[str]) -> SideSetup:
        assert amendment is not None
        return replace(side, amendment=replace(amendment, kept=sorted(names)))

    def loads(names: Collection[str]) -> bool:
        return _loads(replace(subject, setup=keeping(names)) if names else subject)

    def needed_among(names: Sequence[str], sure: Sequence[str]) -> list[str]:
        """Halve `names` to find those needed. It loads with them, not with `sure` alone."""
        if len(names) == 1:
            return list(names)
        first, second = names[: len(names) // 2], names[len(names) // 2 :]
        of_second = [] if loads([*sure, *first]) else needed_among(second, [*sure, *first])
        is_enough = of_second and loads([*sure, *of_second])
        return of_second + ([] if is_enough else needed_among(first, [*sure, *of_second]))

    if not absent:
        return side
    log.info("trying %s without %s", subject.case.id, ", ".join(absent))
    return side if loads(()) or not loads(absent) else keeping(needed_among(absent, ()))


def _loads(subject: CaseOnSide) -> bool:
    try:
        with loaded(Loader(Observations(subject))) as launch:
            if subject.case.engine.traits.is_called:
                on_each([launch], Launch.first_calls)
    except CaseError:
        return False
    return True
