"""How each node changed, from two sides' profiles of one launch."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from perfsuite.results.comparison import Cause

# A node: its stage, name, op and shapes, and its seconds in each call. A function has `code` too.
Row = Mapping[str, Any]

# From the surest likeness to the loosest. The last finds nodes that were renamed.
_KEYS: tuple[Callable[[Row], Hashable], ...] = (
    lambda row: (row["stage"], row["name"], row["op"], row["shapes"]),
    lambda row: (row["stage"], row["name"], "code" in row or row["op"]),
    lambda row: (row["stage"], row["op"], row["shapes"]),
)
# Where one side's Python is traced for longer, its other functions find the CPU's caches colder.
_SPILLED = 0.1
_FEWEST_SLOW_CALLS = 3


@dataclass(frozen=True)
class NodeChange:
    key: Hashable  # the same in every launch
    cause: Cause
    differences: list[float]  # of each pair of calls
    blur: float = 0  # the seconds that profiling itself may have added


def node_changes(base: Sequence[Row], head: Sequence[Row]) -> list[NodeChange]:
    """Match the sides' nodes and give each one's change. The calls must be paired."""
    partners = _match(base, head)
    changes = [_changed(base[old], head[new]) for new, old in partners.items()]
    gone = _between_matches(base, {old: old for old in partners.values()})
    for place, added in _between_matches(head, partners).items():
        changes += _replaced(gone.pop(place, []), added)
    return changes + [each for removed in gone.values() for each in _replaced(removed, [])]


def without_layer_numbers(rows: Sequence[Row]) -> list[Row]:
    """Add up like layers, so that `layers.0.mlp` and `layers.1.mlp` become `layers.*.mlp`."""
    groups: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for row in rows:
        groups[row["stage"], re.sub(r"(?<=\.)\d+\b", "*", row["name"], count=1), row["op"]].append(
            row
        )
    return [
        {
            **alike[0],
            "name": name,
            "seconds": list(map(sum, zip(*(r["seconds"] for r in alike), strict=True))),
        }
        for (_, name, _), alike in groups.items()
    ]


def _match(base: Sequence[Row], head: Sequence[Row]) -> dict[int, int]:
    """Map the position of each of HEAD's nodes to that of its partner in the base."""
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
    """Group the nodes without a partner by the base's position of the matched node before them."""
    groups, place = defaultdict(list), -1
    for index, row in enumerate(rows):
        if index in matched:
            place = matched[index]
        else:
            groups[place].append(row)
    return groups


def _changed(old: Row, new: Row) -> NodeChange:
    was = next((old[key] for key in ("name", "shapes") if old[key] != new[key]), None)
    change = "renamed" if old["name"] != new["name"] else "reshaped" if was else "changed"
    return _change(new, [old], [new], change, was)


def _replaced(removed: list[Row], added: list[Row]) -> Iterator[NodeChange]:
    if len(removed) == 1 and added and "code" not in added[0]:
        largest = max(added, key=lambda row: median(row["seconds"]))
        joined = {**largest, "op": " + ".join(row["op"] for row in added)}
        change = "no longer fused" if len(added) > 1 else "replaced"
        yield _change(joined, removed, added, change, removed[0]["op"])
        return
    yield from (_change(row, [], [row], "added") for row in added)
    yield from (_change(row, [row], [], "removed") for row in removed)


def _change(
    row: Row, old: list[Row], new: list[Row], change: str, was: str | None = None
) -> NodeChange:
    calls = range(len(row["seconds"]))
    before, after = (
        [sum(each["seconds"][n] for each in rows) for n in calls] for rows in (old, new)
    )
    differences = [b - a for a, b in zip(before, after, strict=True)]
    named = {key: row[key] for key in ("name", "op", "stage", "shapes")}
    key = (row["stage"], row["op"], row["shapes"]) if change == "no longer fused" else _KEYS[1](row)
    if was:
        named["was"] = was
    if row.get("code", {}).get("lines") and new:
        named |= _line_that_grew(row["code"], old[0].get("code", {}) if old else {})
    cause = Cause(**named, before=median(before), delta=median(differences), change=change)
    overheads = [each.get("code", {}).get("overhead", 0) for each in (*old[:1], *new[:1])]
    blur = _SPILLED * (overheads[-1] - overheads[0])
    return NodeChange((key, row["shapes"]), cause, differences, blur)


def _line_that_grew(new: Row, old: Row) -> dict[str, Any]:
    """Find the line that grew most. Lines are matched by their text, as an edit moves them."""
    before: dict[tuple[str, str], float] = defaultdict(float)
    for each in old.get("lines", ()):
        before[each["source"], each["op"]] += each["seconds"]
    line = max(new["lines"], key=lambda each: each["seconds"] - before[each["source"], each["op"]])
    return {key: line[key] for key in ("file", "span", "line", "source", "op")}


def slowest_calls(rows: Sequence[Row], share: float) -> list[Row]:
    """Keep only that share of the calls, the slowest first, to see what a tail is made of."""
    totals = list(map(sum, zip(*(row["seconds"] for row in rows), strict=True)))
    count = max(_FEWEST_SLOW_CALLS, round(share * len(totals)))
    kept = sorted(range(len(totals)), key=lambda call: -totals[call])[:count]
    return [{**row, "seconds": [row["seconds"][call] for call in kept]} for row in rows]


def scaled(rows: Sequence[Row], seconds: float) -> list[Row]:
    """Turn functions' shares of a call into their part of its `seconds`."""

    def in_seconds(row: Row) -> Row:
        lines = [each | {"seconds": each["seconds"] * seconds} for each in row["code"]["lines"]]
        return {**row, "seconds": [e * seconds for e in row["seconds"]], "code": {"lines": lines}}

    return list(map(in_seconds, rows))
