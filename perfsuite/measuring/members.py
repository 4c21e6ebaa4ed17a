"""Turns each case that stands for a family, such as a suite of tests, into its members."""

from collections.abc import Callable, Container
from contextlib import closing
from dataclasses import replace

from perfsuite.base.log import log
from perfsuite.errors import CaseError
from perfsuite.matrix.case import Case, Matrix
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.worker.server import Server


def members_of(subject: CaseOnSide) -> list[Case]:
    """Ask a worker. A family that cannot be listed stays one case, which then fails with why."""
    try:
        with subject.lock.shared(), closing(subject.start_worker()) as worker:
            members = worker.ask(Server.members, subject.spec)
    except CaseError as error:
        log.info("%s cannot be listed: %s", subject.case.id, str(error).partition("\n")[0])
        return [subject.case]
    return list(map(subject.case.with_member, members))


def with_members(
    matrix: Matrix, on_side: Callable[[Case], CaseOnSide], wanted: Container[str] | None = None
) -> Matrix:
    """List the families. With `wanted`, only those that have these ids."""
    families = [c for c in matrix.cases if c.is_a_family and (wanted is None or c.id in wanted)]
    if not families:
        return matrix
    found = {case.id: members_of(on_side(case)) for case in families}
    cases = (each for case in matrix.cases for each in found.get(case.id, [case]))
    return replace(matrix, cases=tuple(cases))
