"""Whose time is whose, in the user's Python."""

import asyncio
import runpy
import signal
import sys
from statistics import median

import pytest

from perfsuite.sdk.python_profiler import PythonProfiler

CODE = """import heapq, time

class Slow:
    # Its operator is native, as an array's is.

    __matmul__ = staticmethod(time.sleep)

def operator():
    return Slow() @ 0.03

def innocent():
    pass

def key(item):
    time.sleep(0.03)

def items():
    yield 1
    time.sleep(0.03)
    raise ValueError

def call():
    operator(), innocent()
    heapq.nsmallest(2, [1], key=key)
    try:
        [each for each in items()]
    except ValueError:
        innocent()

async def waits():
    key(1)
"""


@pytest.fixture
def profile(project):
    names = runpy.run_path(str(project.write("pkg/mine.py", CODE)))

    def rows(call):
        profiler, tracer = PythonProfiler(project.root), sys.gettrace()
        for _ in range(3):
            profiler.record(lambda: call(names))
        assert sys.gettrace() is tracer
        found = profiler.finish(project.root)
        return {row["name"]: row for row in found if min(row["seconds"]) > 0.015}

    return rows


def test_operators_callbacks_and_generators_count_for_their_own_function(profile):
    rows = profile(lambda names: names["call"]())
    assert set(rows) == {"mine.operator", "mine.key", "mine.items"}
    line = rows["mine.items"]["code"]["lines"][0]
    assert (line["file"], line["span"]) == ("pkg/mine.py", [17, 20])
    assert (line["line"], line["op"]) == (19, "time.sleep")


def test_a_coroutine_is_seen_under_its_event_loop(profile):
    assert set(profile(lambda names: asyncio.run(names["waits"]()))) == {"mine.key"}


def test_lines_too_short_to_trace_are_sampled_too_and_the_timer_is_put_back(project):
    loop = "    for _ in range({}):\n        pass\n"
    code = f"def short():\n{loop.format(2000)}def long():\n{loop.format(20000)}"
    names = runpy.run_path(str(project.write("loops.py", code)))
    profiler = PythonProfiler(project.root)
    for _ in range(6):
        profiler.record(lambda: (names["short"](), names["long"]()))
    rows = [row for row in profiler.finish(project.root) if row.get("is_a_share")]
    shares = {row["name"]: median(row["seconds"][2:]) for row in rows}
    assert shares["loops.long"] > 2 * shares["loops.short"] > 0
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
    assert signal.getsignal(signal.SIGALRM) == signal.SIG_DFL
