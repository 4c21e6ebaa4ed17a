"""Calls that overlap, and the tails of their latency."""

import contextlib
import contextvars
import threading
import time
from types import SimpleNamespace

import pytest
from support.models import save_matmul
from support.project import QUICK, verdicts

from perfsuite.worker.drivers import load

BENCH = """
import asyncio, itertools, threading, time

lock = threading.Lock()

def napping(): return lambda: time.sleep(0.01)
def trivial(): return int

def locked():
    def call():
        with lock:
            time.sleep(0.01)
    return call

def tasks():
    async def call():
        assert threading.current_thread() is threading.main_thread()
        await asyncio.sleep(0.01)
    return call

def stream():
    async def call():
        for _ in range(3):
            await asyncio.sleep(0.004)
            yield 1
    return call

def raising():
    def call():
        assert threading.current_thread() is threading.main_thread(), "not here"
    return call

def stalling(every=10**9):
    count = itertools.count(1)
    return lambda: time.sleep(0.0002 if next(count) % every else 0.02)
"""
FEW = QUICK.replace('"300ms"', '"10ms"')
WIDE = FEW + 'threshold = "50%"\n'


def figure(case, name):
    return case["metrics"][name]["summary"]["median"]


def test_threads_and_tasks_overlap_and_a_call_that_raises_is_an_error(project):
    names = ("napping", "locked", "tasks", "stream", "raising", "trivial")
    project.factories(BENCH, *names, block="load = { concurrency = 8 }", defaults=FEW)
    cases = {c["workload"]: c for c in project.perfsuite("run").document["cases"]}
    assert cases["locked"]["id"] == "locked-plain-concurrency_8"
    for name in ("napping", "tasks"):
        assert figure(cases[name], "throughput") > 2 * figure(cases["locked"], "throughput")
    assert figure(cases["locked"], "latency_p99") >= 0.04
    assert (
        0.004 <= figure(cases["stream"], "time_to_first_token") < figure(cases["stream"], "latency")
    )
    assert "AssertionError: not here" in cases["raising"]["reason"]
    assert "own driver is the limit" in cases["trivial"]["reason"]


def test_a_rate_is_held_or_said_not_to_be(project):
    project.factories(BENCH, "tasks", "locked", block='load = { rate = "300/s" }', defaults=FEW)
    outcome = project.perfsuite("run")
    assert outcome.code == 3
    assert 150 < figure(outcome.cases["tasks-plain-rate_300"], "throughput") < 600
    assert "cannot hold 300/s" in outcome.cases["locked-plain-rate_300"]["reason"]


def driver(call, callers=1, seed=0):
    job = SimpleNamespace(
        next_call=lambda: call,
        latest_input=str,
        synchronize=None,
        event_loop=lambda: None,
        enter_thread=lambda: None,
        listener=contextvars.ContextVar("listener"),
        around_calls=contextlib.nullcontext,
    )
    calls = load.OverlappingCalls(
        SimpleNamespace(job=job, watch=SimpleNamespace(look=lambda *_: 0))
    )
    calls.start(callers, seed)
    return calls


def test_a_stall_counts_against_the_calls_that_were_due_behind_it():
    naps = iter([0.4])
    window = driver(lambda: time.sleep(next(naps, 0))).window(20, 200)
    assert min(window.timing.call_seconds) > 0.15


def test_arrivals_are_poisson_and_the_same_for_a_seed(monkeypatch):
    drawn = []
    monkeypatch.setattr(load._Threads, "run", lambda _, window, **__: drawn.append(window._offsets))
    for seed in (1, 1, 2):
        driver(int, seed=seed).window(4000, 50)
    assert drawn[0] == drawn[1] != drawn[2]
    from scipy.stats import kstest

    gaps = [b - a for a, b in zip([0, *drawn[0]], drawn[0], strict=False)]
    assert kstest(gaps, "expon", args=(0, 1 / 50)).pvalue > 0.01


def test_a_hopeless_window_is_given_up_and_leaves_no_call_running(monkeypatch):
    monkeypatch.setattr(load, "_GIVE_UP", (0.05, 0))
    running = threading.Semaphore(2)

    def call():
        with running:
            time.sleep(0.03)

    window = driver(call, callers=2).window(1000, 10_000)
    assert (window.gave_up, len(window.timing.call_seconds) < 100, running._value) == (
        True,
        True,
        2,
    )


def test_a_new_lock_fails_only_under_load(project):
    project.factories(BENCH, "napping", defaults=WIDE + 'gate = ["latency", "throughput"]\n')
    block = '[[matrix]]\nworkload = "napping"\nengine = "plain"\nload = { concurrency = 4 }'
    project.append("perfsuite.toml", block)
    project.commit()
    project.edit("perfsuite.toml", "bench:napping", "bench:locked")
    outcome = project.perfsuite("compare", "main")
    assert outcome.cases["napping-plain"]["verdict"] == "unchanged"
    assert outcome.cases["napping-plain-concurrency_4"]["verdict"] == "regressed"


@pytest.mark.slow
def test_a_rare_stall_fails_on_its_tail_alone(project):
    block = 'gate = ["latency", "latency_p99"]'
    project.factories(BENCH, "stalling", block=block, defaults=WIDE)
    project.commit()
    project.edit("bench.py", "every=10**9", "every=60")
    metrics = project.perfsuite("compare", "main").only["metrics"]
    assert (metrics["latency_p99"]["verdict"], metrics["latency"]["verdict"] != "regressed") == (
        "regressed",
        True,
    )


def test_too_few_calls_are_inconclusive_with_the_number_needed(project):
    block = 'compare_time = "20s"\ngate = ["latency_p99"]\nbudget.latency_p99 = "1min"'
    project.factories(BENCH, "napping", block=block, defaults=WIDE)
    project.commit()
    outcome = project.perfsuite("compare", "main")
    assert (outcome.code, verdicts(outcome)) == (0, {"napping": "inconclusive"})
    assert "latency_p99 needs 459 calls in a launch" in outcome.only["reason"]
    assert "the budget on latency_p99 is inconclusive" in outcome.output


@pytest.mark.parametrize(
    ("engine", "more", "words"),
    [
        ('"onnxruntime"\nio_binding = true', "load.concurrency = 2", "takes one call at a time"),
        ('"tensorrt"', "load.rate = '5/s'", "takes one call at a time"),
        ('"tensorrt"', "params = {}", "is built for one shape"),
        ('"onnxruntime"', "load = {}", "needs concurrency = 4"),
        ('"onnxruntime"', "load.rate = 50", "ambiguous without a unit"),
        ('"onnxruntime"', "tolerance.score = 'bench:f'", "needs a `dataset`"),
    ],
)
def test_what_cannot_work_is_refused_with_the_matrix(project, engine, more, words):
    from perfsuite import load_matrix
    from perfsuite.errors import MatrixError

    save_matmul(project.root / "net.onnx")
    path = project.matrix(
        f'[engines.e]\nkind = {engine}\n[workloads.w]\nkind = "onnx"\npath = "net.onnx"\n'
        f'cycle.n = [1, 2]\n[[matrix]]\nworkload = "w"\nengine = "e"\n{more}\n'
    )
    with pytest.raises(MatrixError, match=words):
        load_matrix(path)
