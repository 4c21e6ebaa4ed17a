"""Choosing cases by tag and by `-k` expression."""

from collections.abc import Collection, Iterable

from perfsuite.errors import UsageError, suggest
from perfsuite.matrix.case import Case, Matrix
from perfsuite.matrix.expression import parse_expression


def select(
    matrix: Matrix, *, expression: str = "", tags: Collection[str] = (), everything: bool = False
) -> list[Case]:
    """Choose cases. Those with an opt-in tag are left out, unless `tags` or `everything` asks."""
    known = frozenset().union(*(case.tags for case in matrix.cases))
    for tag in tags:
        if tag not in known:
            raise UsageError(f"no case has the tag {tag!r}. {suggest(tag, known)}")
    if tags:
        cases = [case for case in matrix.cases if not case.tags.isdisjoint(tags)]
    else:
        hidden = () if everything else matrix.defaults.opt_in_tags
        cases = [case for case in matrix.cases if case.tags.isdisjoint(hidden)]
    return matching(cases, expression)


def matching(cases: Iterable[Case], expression: str) -> list[Case]:
    matches = parse_expression(expression)
    return [case for case in cases if matches([case.id, *case.tags])]
