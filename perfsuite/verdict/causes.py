"""Which nodes grew, from two sides' profiles."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from statistics import median
from typing import Any

from perfsuite.results.comparison import Cause

# A node: its stage, name, op and shapes, and its seconds in each call.
Row = Mapping[str, Any]

# From the surest likeness to the loosest. The last finds nodes that were renamed.
_KEYS: tuple[Callable[[Row], Hashable], ...] = (
    lambda row: (row["stage"], row["name"], row["op"], row["shapes"]),
    lambda row: (row["stage"], row["name"], row["op"]),
    lambda row: (row["stage"], row["op"], row["shapes"]),
)


def rank_causes(base: Sequence[Row], head: Sequence[Row]) -> list[Cause]:
    """Every node's change in seconds, largest growth first. The sides' calls were made in pairs."""
    partners = _match(base, head)
    causes = [_changed(base[old], head[new]) for new, old in partners.items()]
    gone = _between_matches(base, {old: old for old in partners.values()})
    for place, added in _between_matches(head, partners).items():
        causes += _replaced(gone.pop(place, []), added)
    causes += [cause for removed in gone.values() for cause in _replaced(removed, [])]
    return sorted(causes, key=lambda cause: -cause.delta)


def _match(base: Sequence[Row], head: Sequence[Row]) -> dict[int, int]:
    """Positions in the base, by those in HEAD."""
    partners: dict[int, int] = {}
    for key in _KEYS:
        taken, waiting = set(partners.values()), defaultdict[Hashable, deque[int]](deque)
        for index, row in enumerate(base):
            if index not in taken:
                waiting[key(row)].append(index)
        for index, row in enumerate(head):
            if index not in partners and waiting[key(row)]:
                partners[index] = waiting[key(row)].popleft()
    return partners


def _between_matches(rows: Sequence[Row], matched: Mapping[int, int]) -> dict[int, list[Row]]:
    """The nodes without a partner, by the base's position of the matched node before them."""
    groups, place = defaultdict(list), -1
    for index, row in enumerate(rows):
        if index in matched:
            place = matched[index]
        else:
            groups[place].append(row)
    return groups


def _changed(old: Row, new: Row) -> Cause:
    delta = median(b - a for a, b in zip(old["seconds"], new["seconds"], strict=True))
    was = next((old[key] for key in ("name", "shapes") if old[key] != new[key]), None)
    change = "renamed" if old["name"] != new["name"] else "reshaped" if was else "changed"
    return _cause(new, delta, change, was)


def _replaced(removed: list[Row], added: list[Row]) -> Iterator[Cause]:
    if len(removed) == 1 and added:
        (old,) = removed
        largest = max(added, key=_seconds)
        joined = {**largest, "op": " + ".join(row["op"] for row in added)}
        change = "no longer fused" if len(added) > 1 else "replaced"
        yield _cause(joined, sum(map(_seconds, added)) - _seconds(old), change, old["op"])
        return
    yield from (_cause(row, _seconds(row), "added") for row in added)
    yield from (_cause(row, -_seconds(row), "removed") for row in removed)


def _seconds(row: Row) -> float:
    return float(median(row["seconds"]))


def _cause(row: Row, delta: float, change: str, was: str | None = None) -> Cause:
    named = {key: row[key] for key in ("name", "op", "stage", "shapes")}
    if was:
        named["was"] = was
    return Cause(**named, delta=delta, change=change)
