"""A user's generator gets the time to its first token, and the time for each later one."""

import json
import re
from types import SimpleNamespace

import pytest
from support.project import GATE, QUICK, pasted

from perfsuite.base.finishing import Finisher
from perfsuite.base.streaming import LISTENER

FIRST, LATER = "time_to_first_token", "time_per_token"
STREAMS = """
import asyncio, time

def stream(first, later, count=4):
    def call():
        time.sleep(first)
        yield "a"
        for _ in range(count - 1):
            time.sleep(later)
            yield "b"
    return call

def sync(): return stream(0.04, 0.01)
def single(): return stream(0.04, 0, 1)
def burst(): return stream(0.02, 0)
def plain(): return lambda: list(stream(0.01, 0)())
def empty(): return lambda: iter(())
def eager(): return lambda: (time.sleep(0.04), stream(0, 0.01)())[1]

def asynchronous():
    async def call():
        for seconds in (0.04, 0.01, 0.01, 0.01):
            await asyncio.sleep(seconds)
            yield "a"
    return call

def decode(): return stream(0.02, 0.005)
def prefill(): return stream(0.01, 0.005)
"""
WIDE = QUICK + 'threshold = "50%"\n'


def test_any_stream_is_timed_in_its_two_parts(project):
    streams = ("sync", "asynchronous", "eager")
    project.factories(STREAMS, *streams, "single", "plain", "empty")
    outcome = project.perfsuite("run")
    metrics = {case["workload"]: case["metrics"] for case in outcome.document["cases"]}
    for name in streams:
        names = ("latency", FIRST, LATER, "tokens_per_second")
        for whole, first, later, rate in zip(
            *(metrics[name][n]["samples"][0] for n in names), strict=True
        ):
            assert (first >= 0.04, later >= 0.01) == (True, True)
            assert (first + 3 * later, rate) == pytest.approx((whole, 1 / later))
    assert {FIRST, LATER} & {*metrics["single"]} == {FIRST}
    assert not {FIRST, LATER} & {*metrics["plain"], *metrics["empty"]}
    assert re.search(r"sync-plain: first token .* per token .* tokens [\d.]+/s", outcome.output)


def test_budgets_hold_them_and_history_follows_them(project):
    block = 'budget = { time_to_first_token_p90 = "1ms", tokens_per_second = "1000/s" }'
    project.factories(STREAMS, "sync", block=block)
    outcome = project.perfsuite("run")
    assert outcome.code == 1
    assert "time_to_first_token_p90 is" in outcome.only["reason"]
    assert "under its budget of 1000/s" in outcome.only["reason"]
    files = []
    for n, factor in enumerate([1, 1.01, 0.99, 1, 1, 3, 3.02, 2.98, 3, 3]):
        later = {**outcome.only["metrics"][LATER], "samples": [[0.01 * factor]], "summary": {}}
        run = {**outcome.document, "cases": [{**outcome.only, "metrics": {LATER: later}}]}
        files.append(project.write(f"../{n}.json", json.dumps(run)))
    (change,) = project.perfsuite("history", *files).document["changes"]
    assert (change["metric"], change["index"]) == (LATER, 5)


@pytest.mark.slow
def test_each_part_is_gated_and_explained_by_itself(project):
    project.factories(STREAMS, "decode", "prefill", "burst", defaults=WIDE)
    project.commit()
    project.edit("bench.py", "stream(0.02, 0.005)", "stream(0.02, 0.015)")
    project.edit("bench.py", "stream(0.01, 0.005)", "stream(0.03, 0.005)")
    outcome = project.perfsuite("compare", "main", "--explain")
    assert outcome.code == 1
    for name, slower, same in (("decode", LATER, FIRST), ("prefill", FIRST, LATER)):
        case = outcome.cases[f"{name}-plain"]
        assert case["metrics"][slower]["verdict"] == "regressed"
        assert case["metrics"][same]["verdict"] != "regressed"
        assert case["explanation"]["stages"][0]["name"] == name
        assert f"in the stage {name}" in outcome.output
        assert case["metrics"][slower]["explained_by"] == "latency"
        # Each of the three cases may turn out to have a stream's two metrics more.
        assert case["tests"] == outcome.document["tests"] + 3 * 2
    assert pasted(outcome.output).count("metric = ") == 2  # One cause needs one waiver.
    assert outcome.cases["burst-plain"]["verdict"] == "unchanged"
    assert "/s" in next(line for line in outcome.output.splitlines() if " tokens " in line)


def test_a_call_that_stops_streaming_fails_until_the_gate_says_so(project):
    project.factories(STREAMS, "prefill", defaults=WIDE)
    project.commit()
    project.edit("bench.py", "stream(0.01, 0.005)", "lambda: list(stream(0.01, 0.005)())")
    assert "no longer yields piece by piece" in project.perfsuite("compare", "main").only["reason"]
    project.edit("perfsuite.toml", WIDE, GATE)
    assert project.perfsuite("compare", "main").code == 0


@pytest.mark.parametrize(
    ("opening", "tokens"),
    [
        ("", 3),
        (b"", 3),
        ({"choices": [{"delta": {"role": "assistant", "content": ""}}]}, 3),
        (SimpleNamespace(choices=[SimpleNamespace(delta=SimpleNamespace(content=None))]), 3),
        ({"choices": [{"delta": {"reasoning": "Hm"}}]}, 4),
        ({"choices": [{"text": "", "token_ids": [7]}]}, 4),
        (0, 4),
    ],
)
def test_an_empty_opening_is_no_first_token(opening, tokens):
    told = []
    before = LISTENER.set(told.append)
    items = Finisher().finish([iter([opening, "a", "", "b"])], 0)
    LISTENER.reset(before)
    assert (len(items), sum(told)) == (4, tokens)
