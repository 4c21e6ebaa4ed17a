"""Puts the commits of many comparisons in order, with what git knows of them."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from perfsuite.environments.git import ask_git
from perfsuite.results.history import Merge

_RELEASE = re.compile(r"tag: ([\w./-]*?v?\d+(?:\.\d+)+|v\d+)(?:,|$)")


def order_commits(
    pairs: Sequence[tuple[str | None, str | None]], folder: Path
) -> tuple[list[Merge], list[tuple[int, int]]]:
    """Give the chain's commits, oldest first, and each comparison's two positions in it.

    A comparison of a working tree, or of a pull request's merge that was never pushed, has a HEAD
    from which nothing goes on. It then stands for the step to the next commit.
    """
    log = _first_parents(folder)
    ranks = {merge.commit: rank for rank, merge in enumerate(log)}
    named = [
        (base or f"base {n}", head if head and head != base else f"head {n}")
        for n, (base, head) in enumerate(pairs)
    ]
    order = _ordered(named, ranks)
    bases, heads = {base for base, _ in named}, {head for _, head in named}
    positions: dict[str, int] = {}
    merges: list[Merge] = []
    for before, commit in zip([None, *order], order, strict=False):
        is_loose = before is not None and before not in bases and before not in ranks
        merge = (
            log[ranks[commit]]
            if commit in ranks
            else Merge(commit=commit if " " not in commit else None)
        )
        if is_loose and commit not in heads:
            merges[-1] = merge if commit in ranks else merges[-1]
        else:
            merges.append(merge)
        positions[commit] = len(merges) - 1
    _mark_releases(merges, log, ranks)
    return merges, [_span(positions[b], positions[h], h in ranks or h in bases) for b, h in named]


def _span(base: int, head: int, is_on_the_branch: bool) -> tuple[int, int]:
    """Pull requests that had one base were merged one after the other."""
    return (base if is_on_the_branch or head <= base else head - 1), head


def _ordered(pairs: Sequence[tuple[str, str]], ranks: dict[str | None, int]) -> list[str]:
    """Each base comes before its HEAD. Otherwise the order is git's, and then that of the files."""
    keys: dict[str, tuple[float, int]] = {}
    later, waiting = defaultdict[str, set[str]](set), Counter[str]()
    for number, (base, head) in enumerate(pairs):
        keys.setdefault(base, (ranks.get(base, len(ranks)), 2 * number))
        keys.setdefault(
            head, (ranks.get(head, keys[base][0] + 0.5 * (base in ranks)), 2 * number + 1)
        )
        waiting[head] += head not in later[base]
        later[base].add(head)
    ready = [(key, commit) for commit, key in keys.items() if not waiting[commit]]
    heapq.heapify(ready)
    order = []
    while ready:
        order.append(commit := heapq.heappop(ready)[1])
        for head in later[commit]:
            waiting[head] -= 1
            if not waiting[head]:
                heapq.heappush(ready, (keys[head], head))
    return order + sorted(keys.keys() - {*order}, key=keys.__getitem__)  # as where two are swapped


def _first_parents(folder: Path) -> list[Merge]:
    fields = "--format=%H%x00%cs%x00%D%x00%s"
    listed = ask_git(folder, "log", "--first-parent", "--reverse", "--decorate=short", fields) or ""
    rows = (line.split("\0") for line in listed.split("\n") if line.count("\0") == 3)
    return [
        Merge(commit=commit, date=date, subject=subject[:100], release=tag[1] if tag else None)
        for commit, date, refs, subject in rows
        for tag in [_RELEASE.search(refs)]
    ]


def _mark_releases(merges: list[Merge], log: Sequence[Merge], ranks: dict[str | None, int]) -> None:
    """A release in the midst of a push counts from that push's base, so that nothing is missed."""
    known = [(ranks[each.commit], n) for n, each in enumerate(merges) if each.commit in ranks]
    for rank, tagged in enumerate(log):
        if tagged.release and (earlier := [n for each, n in known if each <= rank]):
            merges[earlier[-1]] = merges[earlier[-1]].model_copy(update={"release": tagged.release})
