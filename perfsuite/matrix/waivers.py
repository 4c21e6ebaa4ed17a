"""The `[[accept]]` entries that count in a comparison, and the cases that they name."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence

from perfsuite.matrix.expression import parse_expression
from perfsuite.matrix.tables import Waiver
from perfsuite.results.records import StoredWaiver


def as_stored(waivers: Iterable[Waiver]) -> list[StoredWaiver]:
    return [StoredWaiver(**dataclasses.asdict(each)) for each in waivers]


def new_waivers(base: Iterable[StoredWaiver], head: Iterable[StoredWaiver]) -> list[StoredWaiver]:
    """List HEAD's waivers that the base lacks. A second copy of an old entry is new."""
    spent, found = Counter(map(_wording, base)), []
    for waiver in head:
        spent[_wording(waiver)] -= 1
        if spent[_wording(waiver)] < 0:
            found.append(waiver)
    return found


def naming(waivers: Iterable[StoredWaiver], names: Sequence[str]) -> list[StoredWaiver]:
    """List the waivers that select a case, given its id and tags as `names`."""
    return [each for each in waivers if parse_expression(each.cases)(names)]


def _wording(waiver: StoredWaiver) -> tuple[object, ...]:
    """Reduce an entry to the parts that a formatter cannot change."""
    limit = waiver.up_to and round(waiver.up_to, 9)
    return waiver.metric, limit, tuple(waiver.cases.lower().split()), tuple(waiver.reason.split())
