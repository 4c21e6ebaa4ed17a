"""Splits cases over machines, and joins their results."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from perfsuite.errors import UsageError
from perfsuite.matrix.case import Case
from perfsuite.results.comparison import Comparison, merged_files, merged_packages, merged_reach
from perfsuite.results.read import read_any
from perfsuite.results.records import MOST_SHARDS, Run, Shard
from perfsuite.verdict.whole import judge_whole

Document = TypeVar("Document", Run, Comparison)

_TREES = "working trees"
_TREES_HINT = ". Files that git would add count too, so have it ignore what a run writes."


def take_shard(
    cases: Sequence[Case], chosen: tuple[int, int] | None, durations: Path | None
) -> tuple[list[Case], Shard | None]:
    """Pick this shard's cases. Durations come only from a file, so all machines split alike."""
    if chosen is None:
        if durations:
            raise UsageError("durations only balance shards. Name a shard too.")
        return list(cases), None
    if not 1 <= chosen[0] <= chosen[1] <= MOST_SHARDS:
        raise UsageError(f"shard {chosen!r} should be (I, N), with I from 1 to N")
    recorded = read_any(durations) if durations else None
    if not isinstance(recorded, Run | Comparison | None):
        raise UsageError(f"{durations} is a {recorded.kind}, not a run or a comparison")
    known = {case.id: case.duration for case in recorded.cases if case.duration} if recorded else {}
    ids = [case.id for case in cases]
    own = split(ids, chosen[1], known)[chosen[0] - 1]
    return [case for case in cases if case.id in own], Shard(
        index=chosen[0], count=chosen[1], of=ids
    )


def split(ids: Sequence[str], count: int, seconds: Mapping[str, float]) -> list[set[str]]:
    """Deal the cases out, longest first, each to the shard that has the least so far."""
    usual = median(seconds.values()) if seconds else 1.0
    loads = [(0.0, index) for index in range(count)]
    shards: list[set[str]] = [set() for _ in range(count)]
    for case_id in sorted(ids, key=lambda each: -seconds.get(each, usual)):
        load, index = loads[0]
        shards[index].add(case_id)
        heapq.heapreplace(loads, (load + seconds.get(case_id, usual), index))
    return shards


def merge(parts: Mapping[Path, Document]) -> tuple[Document, list[str]]:
    """Join the parts into one document, and give a sentence for each thing that it lacks."""
    problems = [f"{path} did not finish" for path, part in parts.items() if not part.complete]
    # A process that was killed as it started has not yet said what it is part of.
    parts = {path: part for path, part in parts.items() if _has_begun(part)} or parts
    (first_path, first), documents = next(iter(parts.items())), list(parts.values())
    for path, part in parts.items():
        for what, value in _must_agree(part).items():
            if value != _must_agree(first)[what]:
                problem = f"{path} and {first_path} are not of one run: their {what} differ"
                raise UsageError(problem + _TREES_HINT * (what == _TREES))
    cases = [_with_machine(case, part, first) for part in documents for case in part.cases]
    for case_id, times in Counter(case.id for case in cases).most_common(1):
        if times > 1:
            raise UsageError(f"{case_id} is in {times} of the files. Give each shard once.")
    if first.shard:
        present = {part.shard.index for part in documents if part.shard}
        count = first.shard.count
        problems += [
            f"shard {n}/{count} is missing" for n in range(1, count + 1) if n not in present
        ]
        if lost := sorted(set(first.shard.of) - {case.id for case in cases}):
            problems.append(f"{len(lost)} cases have no result, such as {lost[0]}")
    update: dict[str, Any] = {"cases": cases, "shard": None, "complete": not problems}
    if isinstance(first, Comparison):
        warnings = [text for part in documents for text in part.warnings]
        if not first.shard and len(parts) > 1:
            warnings.append("these were not shards, so each had a false-alarm rate of its own")
        update["packages"] = merged_packages(each for part in documents for each in part.packages)
        update["files"] = merged_files(each for part in documents for each in part.files)
        update["reach"] = merged_reach(part.reach for part in documents)
        errors = [text for part in documents for text in part.errors]
        update["warnings"] = list(dict.fromkeys(warnings))
        return judge_whole(first.model_copy(update=update | {"errors": errors})), problems
    return first.model_copy(update=update), problems


def _has_begun(part: Run | Comparison) -> bool:
    return bool(part.complete or part.cases or part.shard)


def _must_agree(part: Run | Comparison) -> dict[str, object]:
    sides = (part.base, part.head) if isinstance(part, Comparison) else ()
    return {
        "kinds": type(part),
        "commits": part.commit if isinstance(part, Run) else [side.get("commit") for side in sides],
        _TREES: part.changes if isinstance(part, Run) else [s.get("tree") for s in sides],
        "gated metrics": sorted(part.gate) if isinstance(part, Comparison) else None,
        "cases or counts of shards": part.shard and (part.shard.count, part.shard.of),
    }


def _with_machine(case: Any, part: Run | Comparison, first: Run | Comparison) -> Any:
    if isinstance(part, Run) and isinstance(first, Run) and part.machine != first.machine:
        return case.model_copy(update={"machine": case.machine or part.machine})
    return case
