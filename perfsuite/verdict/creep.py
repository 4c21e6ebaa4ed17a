"""Chains the paired ratios of one metric over many merges, and judges their total.

Each ratio was measured on one machine, so the machines may differ from merge to merge. The errors
add up along the chain. A direct comparison with the release has only its own.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from perfsuite.verdict.intervals import t_value

FALSE_ALARM_RATE = 0.0025  # of one look at a history, over all its trends


class Link(NamedTuple):
    """One comparison. Its commits are given by their positions in the chain."""

    base: int
    head: int
    worsening: float  # as a logarithm
    variance: float
    degrees_of_freedom: float
    waiver: str | None = None  # its reason


class Total(NamedTuple):
    """A sum of independent ratios."""

    worsening: float = 0
    variance: float = 0
    spread: float = 0  # Satterthwaite's sum, which gives the degrees of freedom
    gaps: int = 0

    @classmethod
    def of(cls, link: Link) -> "Total":
        return cls(link.worsening, link.variance, link.variance**2 / link.degrees_of_freedom)

    def plus(self, other: "Total", sign: int = 1) -> "Total":
        return Total(
            self.worsening + sign * other.worsening,
            self.variance + other.variance,
            self.spread + other.spread,
            self.gaps + other.gaps,
        )

    def weighed_with(self, other: "Total") -> "Total":
        """Join two estimates of one change. One that has gaps gives way to one without."""
        if self.gaps != other.gaps or not (self.variance and other.variance):
            return min(self, other, key=lambda each: (each.gaps, each.variance))
        ours = other.variance / (self.variance + other.variance)
        return Total(
            ours * self.worsening + (1 - ours) * other.worsening,
            ours * self.variance,
            ours**4 * self.spread + (1 - ours) ** 4 * other.spread,
            self.gaps,
        )

    def margin(self, tail: float) -> float:
        if not self.spread:
            return 0
        freedom = self.variance**2 / self.spread
        return t_value(round(freedom) if freedom > 1 else 1, tail) * math.sqrt(self.variance)


class Point(NamedTuple):
    position: int
    level: float  # since the first commit, with what was accepted
    net: Total  # since the release before it, less its waivers
    since: int


@dataclass(frozen=True)
class Chain:
    points: list[Point]
    steps: list[Link]  # the comparisons of one commit with the one before

    @classmethod
    def of(cls, links: Sequence[Link], releases: Collection[int], last: int) -> "Chain":
        """Go through the commits up to the `last`. At a release, the total starts anew."""
        by_head: dict[int, list[Link]] = {}
        for link in links:
            by_head.setdefault(link.head, []).append(link)
        since = min(link.base for link in links)
        points, steps = [Point(since, 0, Total(), since)], list[Link]()
        start, net, waived = 0.0, Total(), Total()
        for position in range(since + 1, last + 1):
            arriving = by_head.get(position, [])
            step = next((each for each in arriving if each.base == position - 1), None)
            if step is None:
                net = net._replace(gaps=net.gaps + 1)
            elif step.waiver:
                waived = waived.plus(Total.of(step))
            else:
                net = net.plus(Total.of(step))
            steps += [step] if step else []
            for direct in (each for each in arriving if each.base == since and each is not step):
                if direct.waiver:
                    net, waived = Total(), Total.of(direct)
                else:
                    net = net.weighed_with(Total.of(direct).plus(waived, -1))
            points.append(Point(position, start + net.worsening + waived.worsening, net, since))
            if position in releases:
                start, net, waived, since = points[-1].level, Total(), Total(), position
        if since == last:
            points.append(Point(last, start, net, since))
        return cls(points, steps)


def verdict_on(total: Total, threshold: float, tail: float) -> Literal["creep", "unsure", "steady"]:
    """It is unsure where the total is past the threshold, or could be twice that, unproven."""
    limit, margin = math.log1p(threshold), total.margin(tail)
    if total.worsening > limit and total.worsening > margin:
        return "creep"
    is_open = total.gaps or total.worsening > limit or total.worsening + margin > 2 * limit
    return "unsure" if is_open else "steady"
