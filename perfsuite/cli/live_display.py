"""In a terminal, one table that shows each open case's estimate narrowing, and the time left."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING

from perfsuite.base.progress import OpenCase, Progress, watching
from perfsuite.base.text import printable
from perfsuite.base.units import rough_duration
from perfsuite.masking import mask

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_CELLS_TO_THE_THRESHOLD = 3
_CELLS_EACH_WAY = 9
_LINES_AROUND_THE_ROWS = 4


@contextmanager
def live_display() -> Iterator[None]:
    """Draw on standard error, and only between trials, so that no timed call shares the machine."""
    with ExitStack() as stack:

        @cache
        def started() -> "Live":
            from rich.console import Console
            from rich.live import Live

            console = Console(stderr=True)
            live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
            return stack.enter_context(live)

        def draw(progress: Progress) -> None:
            rows = max(1, started().console.height - _LINES_AROUND_THE_ROWS)
            started().update(_table(progress, rows), refresh=True)

        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            stack.enter_context(watching(draw))
        yield


def _table(progress: Progress, most_rows: int) -> "RenderableType":
    from rich.console import Group
    from rich.table import Column, Table
    from rich.text import Text

    titles = ("trials", "metric", "change", "interval", "")
    table = Table(
        Column("case", overflow="fold"),
        *(Column(title, no_wrap=True) for title in titles),
        box=None,
        pad_edge=False,
    )
    for case in progress.open[:most_rows]:
        table.add_row(*(Text(printable(mask(cell))) for cell in _cells(case)))
    seconds = progress.seconds_left
    left = f", about {rough_duration(seconds)} left" if seconds else ""
    return Group(table, Text(f"{len(progress.open)} of {progress.cases} cases open{left}"))


def _cells(case: OpenCase) -> list[str]:
    if case.metric is None:
        return [case.id, str(case.trials)]
    ends = " to ".join(map(_percent, case.interval or ()))
    return [case.id, str(case.trials), case.metric, _percent(case.ratio), ends, _scale(case)]


def _percent(ratio: float) -> str:
    return f"{ratio - 1:+.1%}" if ratio < 2 else f"{ratio:.2g}x"


def _scale(case: OpenCase) -> str:
    """Draw the interval as = and the estimate as o. The | is no change, and each : a threshold."""
    cell = math.log1p(case.threshold) / _CELLS_TO_THE_THRESHOLD or 1

    def place(ratio: float) -> int:
        return max(-_CELLS_EACH_WAY, min(_CELLS_EACH_WAY, round(math.log(ratio) / cell)))

    low, high = map(place, case.interval) if case.interval else (-_CELLS_EACH_WAY, _CELLS_EACH_WAY)
    marks = dict.fromkeys(range(low, high + 1), "=")
    marks |= {-_CELLS_TO_THE_THRESHOLD: ":", 0: "|", _CELLS_TO_THE_THRESHOLD: ":"}
    marks[place(case.ratio)] = "o"
    return "".join(marks.get(n, " ") for n in range(-_CELLS_EACH_WAY, _CELLS_EACH_WAY + 1))
