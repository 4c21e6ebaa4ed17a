"""A call's work is done before the clock stops, and what it returns is looked at."""

import pytest
from support.fake_driver import build_driver

PROMISES = """
import asyncio, concurrent.futures, itertools, time

async def wait():
    await asyncio.sleep(0.01)
    return 1

def steps():
    for number in range(2):
        time.sleep(0.005)
        yield number

async def stream():
    for number in range(2):
        await asyncio.sleep(0.005)
        yield number

def coroutine(): return wait
def behind_a_lambda(): return lambda: wait()
def generator(): return steps
def async_generator(): return stream
def lazy_map(): return lambda: map(time.sleep, [0.005, 0.005])
def in_a_dict(): return lambda: {"tokens": steps()}

def awaited_stream():
    async def call():
        return stream()
    return call

def future():
    pool = concurrent.futures.ThreadPoolExecutor(1)
    return lambda: pool.submit(time.sleep, 0.01)

async def async_factory():
    loop = asyncio.get_running_loop()
    return lambda: loop.create_task(wait())

def endless(): return itertools.count
"""


def fastest(case):
    return case["metrics"]["latency"]["summary"]["min"]


def test_promised_work_is_done_and_timed(project):
    names = ["coroutine", "behind_a_lambda", "generator", "async_generator", "lazy_map"]
    names += ["in_a_dict", "awaited_stream", "future", "async_factory"]
    project.factories(PROMISES, *names, "endless")
    cases = project.perfsuite("run").cases
    assert "Does it ever end?" in cases.pop("endless-plain")["reason"]
    assert {name: fastest(case) >= 0.01 for name, case in cases.items()} == {
        f"{name}-plain": True for name in names
    }
    assert not [note for case in cases.values() for note in case["notes"] if "the call" in note]


HABITS = """
import asyncio, concurrent.futures, functools, itertools, threading, time
import numpy as np

def cached():
    return functools.cache(lambda: (time.sleep(0.2), np.ones(9))[1])

def sorts():
    values = np.random.rand(100_000)
    return lambda: values.sort()

def sorts_a_list():
    values = list(range(9999, 0, -1))
    return functools.partial(list.sort, values)

def thread():
    return lambda: (time.sleep(0.002), threading.Thread(target=lambda: time.sleep(5)).start())

def pool():
    pool = concurrent.futures.ThreadPoolExecutor(1)
    return lambda: (pool.submit(time.sleep, 5), time.sleep(0.002))[1]

def task():
    async def call():
        asyncio.ensure_future(asyncio.sleep(5))
    return call

def spoiled():
    count = itertools.count(1)
    return lambda: (time.sleep(0.002), np.array([1, np.nan if next(count) == 7 else 2]))[1]

def honest():
    threading.Thread(target=lambda: time.sleep(99), daemon=True).start()
    pool = concurrent.futures.ThreadPoolExecutor(1)
    values, out = np.random.rand(100_000), np.zeros(100_000)
    return lambda: time.sleep(0.02) or pool.submit(np.tanh, values, out=out).result()
"""


def test_a_call_whose_time_misleads_gets_a_note(project):
    expected = {
        "cached": "looks cached",
        "sorts": "changes 'values'",
        "sorts_a_list": "changes 'argument 1'",
        "thread": "leaves work running",
        "pool": "leaves work running",
        "task": "leaves work running",
        "spoiled": "holds NaN",
    }
    project.factories(HABITS, *expected, "honest", block="min_samples = 8")
    cases = project.perfsuite("run").cases
    for name, text in expected.items():
        assert text in str(cases[f"{name}-plain"]["notes"]), name
    assert "the call" not in str(cases["honest-plain"]["notes"])


@pytest.mark.parametrize("launch", ["launch(0, ", "launch(1, ", "launch_in_own_context("])
def test_cuda_work_of_a_plain_callable_is_waited_for(project, launch):
    library = build_driver(project.root)
    code = f"""
    import ctypes

    def kernel():
        driver = ctypes.CDLL({library!r})
        return lambda: driver.{launch}10_000)
    """
    project.factories(code, "kernel")
    case = project.perfsuite("run").only
    assert min(fastest(case), case["metrics"]["first_call"]["summary"]["min"]) >= 0.01


def test_torch_is_asked_to_wait_once_it_has_started_cuda(monkeypatch):
    import torch

    from perfsuite.engines.python.cuda import find_synchronize

    assert find_synchronize() is None
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert find_synchronize() is torch.cuda.synchronize
