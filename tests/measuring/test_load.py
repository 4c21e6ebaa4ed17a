"""Calls that overlap, and the tails of their latency."""

import pytest
from support.models import save_matmul
from support.project import QUICK, verdicts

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
    held = outcome.cases["tasks-plain-rate_300"]
    assert figure(held, "throughput") == pytest.approx(300)
    assert figure(held, "latency_mean") >= 0.01
    assert "cannot hold 300/s" in outcome.cases["locked-plain-rate_300"]["reason"]


RACE = """
import contextlib, threading, time

def shared(guard=threading.Lock):
    lock, buffer = guard(), [0]
    def call(sample):
        with lock:
            buffer[0] = sample
            time.sleep(0.005)
            return buffer[0]
    return call
"""


def test_a_race_is_wrong_only_if_the_base_has_none(project):
    project.write("d.jsonl", "1\n2\n3\n")
    project.factories(RACE, "shared", block="load = { concurrency = 3 }", defaults=WIDE)
    project.edit("perfsuite.toml", 'factory = "', 'dataset = "d.jsonl"\nfactory = "')
    project.commit()
    project.edit("bench.py", "=threading.Lock", "=contextlib.nullcontext")
    case = project.perfsuite("compare", "main").only
    assert (case["verdict"], "when calls overlap, output" in case["reason"]) == ("wrong", True)
    project.commit()
    case = project.perfsuite("compare", "HEAD", "--time-budget", "1s").only
    assert case["verdict"] != "wrong"
    assert any("when calls overlap" in note for note in case["notes"])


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


def test_too_few_calls_do_not_pass_and_the_number_needed_is_given(project):
    block = 'compare_time = "20s"\ngate = ["latency_p99"]'
    project.factories(BENCH, "napping", block=block, defaults=WIDE)
    project.commit()
    outcome = project.perfsuite("compare", "main")
    assert (outcome.code, verdicts(outcome)) == (4, {"napping": "inconclusive"})
    assert "latency_p99 needs 459 calls in a launch" in outcome.only["reason"]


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
