"""Whether two engines, or two commits, generate the same text.

Generated text is an output with `pieces`, a list for each prompt, which has one piece for each
token where its `ids` are known. Its `ends` are the steps at which the model chose to end.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, takewhile, zip_longest
from typing import Any

Text = Mapping[str, Any]

_CONTEXT = 40  # characters


def generated_text(outputs: Mapping[str, Text]) -> Text | None:
    return next((leaf for leaf in outputs.values() if "pieces" in leaf), None)


def text_difference(expected: Text, actual: Text) -> str | None:
    """Name the first token that differs. Give None if the texts are equal."""
    rows: list[tuple[Any, Any]] = [*zip_longest(expected["pieces"], actual["pieces"], fillvalue=[])]
    for row, (want, got) in enumerate(rows):
        if _one_went_on(expected, actual, row) or _one_went_on(actual, expected, row):
            continue
        if expected["ids"] and actual["ids"] and want and got:
            ids = [each["ids"][row] for each in (expected, actual)]
            if ids[0] == ids[1]:
                continue
            at = _common_length(*ids)
            before = "".join(want[:at])
            words = [
                f"{pieces[at]!r} (id {own[at]})" if at < len(own) else "the end"
                for pieces, own in zip((want, got), ids, strict=True)
            ]
        elif _whole(want) != _whole(got):
            same = _common_length("".join(want), "".join(got))
            at, other = (_piece_at(each, same) for each in (want, got))
            before = "".join(want[:at])
            words = [
                repr("".join(want[at : at + 1])),
                repr("".join(got[: other + 1])[len(before) :]),
            ]
        else:
            continue
        where = f"token {at + 1}" + (f" of answer {row + 1}" if len(rows) > 1 else "")
        after = f", after {before[-_CONTEXT:]!r}" if before else ""
        return f"{where} is {words[1]}, not {words[0]}{after}"
    return None


def _one_went_on(ended: Text, other: Text, row: int) -> bool:
    """Say whether both chose to end after the same text, and the `other` was not allowed to."""
    if row >= min(len(ended["pieces"]), len(other["pieces"])):
        return False
    pieces = ended["pieces"][row]
    starts = (other["pieces"][row][:step] for step in other["ends"][row])
    return len(pieces) in ended["ends"][row] and _whole(pieces) in map(_whole, starts)


def _whole(pieces: Sequence[str]) -> str:
    """Some servers leave out the space with which an answer opens."""
    return "".join(pieces).removeprefix(" ")


def _common_length(one: Sequence[object], other: Sequence[object]) -> int:
    return sum(takewhile(bool, (a == b for a, b in zip(one, other, strict=False))))


def _piece_at(pieces: Sequence[str], offset: int) -> int:
    return sum(end <= offset for end in accumulate(map(len, pieces)))
