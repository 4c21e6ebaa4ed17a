"""Finds the first step of a call at which two sides' values part."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from perfsuite.results.comparison import Cause
from perfsuite.results.names import OUTPUTS
from perfsuite.verdict.outputs import Outputs

Step = Mapping[str, Any]  # as tracing/steps.py records it

_PLAIN = "Python"
_TELLING_SIZE = 8  # A smaller array may equal another by chance.


@dataclass(frozen=True)
class Trace:
    steps: Sequence[Step]
    arrays: Outputs
    outputs: Outputs

    def by_key(self) -> dict[object, Step]:
        """A step that runs several times is told apart by its turn."""
        seen: Counter[object] = Counter()
        found: dict[object, Step] = {}
        for step in self.steps:
            seen[name := (step["name"], step.get("before"))] += 1
            found[name, seen[name]] = step
        return found

    def values(self, step: Step) -> list[Any]:
        return [
            self.arrays[each["array"]]["array"] if "array" in each else each["value"]
            for each in step["values"]
        ]


def first_parting(
    expected: Trace, again: Trace, actual: Trace, tolerance: float, *, has_names_in_common: bool
) -> Cause | None:
    """Name the first of the `actual` steps that differs, and whose difference goes on to matter.

    `again` repeats `expected`, and shows which steps vary anyway. A step that has no namesake is
    sought by its values, which finds renamed nodes, and modules in another engine's graph.
    """
    namesakes, repeats = (
        each.by_key() if has_names_in_common else {} for each in (expected, again)
    )
    by_size = defaultdict(list)
    for value in (v for step in expected.steps for v in expected.values(step) if _is_telling(v)):
        by_size[value.size].append(value)
    errors: list[float | None] = []  # None for a step that cannot be compared
    for key, step in actual.by_key().items():
        values, old = actual.values(step), namesakes.get(key)
        error = _error(expected.values(old), values) if old else None
        if old and _error(expected.values(old), again.values(repeats.get(key, old))) > tolerance:
            error = None
        elif (error is None or error > tolerance) and (
            telling := list(filter(_is_telling, values))
        ):
            nearest = max(_nearest(each, by_size[each.size]) for each in telling)
            is_a_node = step["op"] != _PLAIN and "before" not in step
            if error is None:
                error = nearest if is_a_node else None
            elif is_a_node and nearest <= tolerance:
                error = nearest
        errors.append(error if values else None)
    is_well = _well(actual.steps, errors, tolerance)
    for step, error, is_fine in zip(actual.steps, errors, is_well, strict=True):
        if error is not None and not is_fine:
            return _cause(step, error)
    return None


def _well(steps: Sequence[Step], errors: Sequence[float | None], tolerance: float) -> list[bool]:
    """A step is well if it agrees, or if all that it goes into is well, as where it was fused."""
    users, holders = defaultdict(list), dict[int, int]()
    for number, step in enumerate(steps):
        for used in step["uses"]:
            users[used].append(number)
        holders |= dict.fromkeys(step.get("within", ()), number)
    is_well = [error is not None and error <= tolerance for error in errors]
    for number in reversed(range(len(steps))):
        is_held_well = number in holders and is_well[holders[number]]
        judged = [each for each in users[number] if errors[each] is not None]
        is_well[number] |= is_held_well or bool(judged and all(is_well[each] for each in judged))
    return is_well


def _cause(step: Step, error: float) -> Cause:
    shapes = ("x".join(map(str, each["shape"])) for each in step["values"] if "shape" in each)
    return Cause(
        name=step["name"],
        metric=OUTPUTS,
        delta=error,
        op=step["op"],
        shapes=", ".join(shapes),
        change=f"before it calls {step['before']}" if "before" in step else "changed",
        **step.get("place", {}),
    )


def _is_telling(value: Any) -> bool:
    return hasattr(value, "dtype") and value.dtype.kind == "f" and value.size >= _TELLING_SIZE


def _nearest(value: Any, others: Sequence[Any]) -> float:
    return min((_relative_error(each, value) for each in others), default=1)


def _error(expected: Sequence[Any], actual: Sequence[Any]) -> float:
    """Give the largest error as a share of the largest value, and 1 for values of another form."""
    if len(expected) != len(actual):
        return 1
    return max(_errors(expected, actual), default=0)


def _errors(expected: Sequence[Any], actual: Sequence[Any]) -> Iterator[float]:
    import numpy as np

    for want, got in zip(map(np.asarray, expected), map(np.asarray, actual), strict=True):
        are_numbers = {want.dtype.kind, got.dtype.kind} <= {*"fiub"} and want.shape == got.shape
        yield _relative_error(want, got) if are_numbers else float(not np.array_equal(want, got))


def _relative_error(want: Any, got: Any) -> float:
    import numpy as np

    want, got = want.astype("float64"), got.astype("float64")
    # A mask may hold infinities, or the largest float in their place.
    is_usual = np.abs(want) < np.finfo("float32").max / 2
    if not np.array_equal(is_usual, np.abs(got) < np.finfo("float32").max / 2):
        return 1
    scale, error = (
        np.abs(each).max(initial=0) for each in (want[is_usual], got[is_usual] - want[is_usual])
    )
    return float(error / scale) if scale else float(error > 0)
