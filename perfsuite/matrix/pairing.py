"""Which of the base's cases each of HEAD's continues."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import ne
from typing import Any

from perfsuite.matrix.case import Case, Part, wholes


@dataclass(frozen=True)
class Entry:
    """What a matrix and a results file both know of a case."""

    id: str
    workload: str
    engine: str
    params: Mapping[str, Any]
    # These tell apart cases that agree on all the above. The first matters most.
    variant: tuple[object, ...] = ()


@dataclass(frozen=True)
class Rename:
    section: str  # "workload" or "engine"
    old: str
    new: str
    is_sure: bool = False  # nothing but the name differs


# Takes the ids of a base's case and of HEAD's, whose params have other names.
SameJob = Callable[[str, str], bool]


def pair_cases(
    base: Sequence[Case], head: Sequence[Case], same_job: Callable[[Case, Case], bool]
) -> dict[str, Case]:
    """Map HEAD's ids to the base's cases. `same_job` says if a new param changes nothing.

    A family's members are part of the job, so the base has each of HEAD's if it has the family.
    """
    pairs = _pair_wholes(wholes(base), wholes(head), same_job)
    found = ((case, pairs.get((case.family or case).id)) for case in head)
    return {
        case.id: own.with_member(case.member) if case.member and own.is_a_family else own
        for case, own in found
        if own
    }


def _pair_wholes(
    base: Sequence[Case], head: Sequence[Case], same_job: Callable[[Case, Case], bool]
) -> dict[str, Case]:
    workloads, engines = (_former_names(base, head, key) for key in ("workload", "engine"))
    before, after = ({case.id: case for case in side} for side in (base, head))
    pairs = pair(
        [_entry(case, case.workload.name, case.engine.name) for case in base],
        [_entry(case, workloads[case.workload.name], engines[case.engine.name]) for case in head],
        lambda old, new: same_job(before[old], after[new]),
    )
    return {new: before[old] for new, old in pairs.items()}


def _entry(case: Case, workload: str, engine: str) -> Entry:
    variant = (case.settings.load, case.workload.options, case.engine.options)
    return Entry(case.id, workload, engine, case.params, variant)


def pair(base: Sequence[Entry], head: Sequence[Entry], same_job: SameJob) -> dict[str, str]:
    """Map each of HEAD's ids to the base's id, where it has one."""
    known = {entry.id for entry in base}
    pairs = {entry.id: entry.id for entry in head if entry.id in known}
    groups: dict[tuple[str, str], tuple[list[Entry], list[Entry]]] = defaultdict(lambda: ([], []))
    for index, side in enumerate((base, head)):
        for entry in side:
            if entry.id not in pairs:
                groups[entry.workload, entry.engine][index].append(entry)
    for old, new in groups.values():
        pairs |= _pair_by_params(old, new, same_job)
    return pairs


def likely_renames(base: Sequence[Case], head: Sequence[Case]) -> Iterator[Rename]:
    """Match each new name without a `was` to the vanished one of its kind that is most like it."""
    for section in ("workload", "engine"):
        before, after = _parts(base, section), _parts(head, section)
        former = _former_names(base, head, section)
        kept = set(former.values())
        gone = [part for name, part in before.items() if name not in kept]
        for name, part in after.items():
            alike = [each for each in gone if each.kind == part.kind]
            if former[name] not in before and alike:
                best = max(alike, key=lambda each: _likeness(each, part))
                yield Rename(section, best.name, name, best.options == part.options)


def _likeness(one: Part, other: Part) -> int:
    return sum(other.options.get(key) == value for key, value in one.options.items())


def _parts(cases: Iterable[Case], section: str) -> dict[str, Part]:
    return {part.name: part for part in (getattr(case, section) for case in cases)}


def _former_names(base: Sequence[Case], head: Sequence[Case], section: str) -> dict[str, str]:
    """Map HEAD's names to the base's. The same name wins, as a `was` outlasts its rename."""
    before = _parts(base, section)
    backwards = {part.was: name for name, part in before.items()}
    return {
        name: next((n for n in (name, part.was, backwards.get(name)) if n and n in before), name)
        for name, part in _parts(head, section).items()
    }


def _pair_by_params(base: list[Entry], head: list[Entry], same_job: SameJob) -> dict[str, str]:
    def renamed_param(old: Entry, new: Entry) -> bool:
        return sorted(map(_text, old.params.values())) == sorted(map(_text, new.params.values()))

    def added_or_dropped(old: Entry, new: Entry) -> bool:
        return old.params.keys() < new.params.keys() or old.params.keys() > new.params.keys()

    surest_first: list[Callable[[Entry, Entry], bool]] = [
        lambda old, new: old.params.keys() == new.params.keys(),
        lambda old, new: same_job(old.id, new.id),
        renamed_param,
        added_or_dropped,
        lambda *_: len(base) == len(head) == 1,
    ]
    pairs: dict[str, str] = {}
    unchanged: set[str] = set()
    for continues in surest_first:
        for old, new in sorted(
            _agreeing(base, head), key=lambda two: list(map(ne, two[0].variant, two[1].variant))
        ):
            if new.id not in pairs and old.id not in unchanged and continues(old, new):
                pairs[new.id] = old.id
                # Beside a case that goes on as it was, other values of `vary` are new cases.
                if old.variant == new.variant:
                    unchanged.add(old.id)
        taken = set(pairs.values())
        base = [entry for entry in base if entry.id not in taken]
        head = [entry for entry in head if entry.id not in pairs]
    return pairs


def _agreeing(base: list[Entry], head: list[Entry]) -> Iterator[tuple[Entry, Entry]]:
    """Yield the pairs of entries whose common params have the same values."""
    for old_names, olds in _by_names(base).items():
        for new_names, news in _by_names(head).items():
            shared, index = old_names & new_names, defaultdict(list)
            for old in olds:
                index[_values(old, shared)].append(old)
            yield from ((old, new) for new in news for old in index[_values(new, shared)])


def _by_names(entries: list[Entry]) -> dict[frozenset[str], list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[frozenset(entry.params)].append(entry)
    return groups


def _values(entry: Entry, names: Collection[str]) -> str:
    return _text({name: entry.params[name] for name in names})


def _text(value: object) -> str:
    return json.dumps(value, sort_keys=True)
