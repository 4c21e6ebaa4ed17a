"""The time that a thread pool waits for cores that other processes hold."""

import hashlib
import os
import subprocess
import sys
import time

import pytest

from perfsuite.worker.clock import time_turn
from perfsuite.worker.run_queue import kept_waiting, read_threads

IDLE = dict.fromkeys("abc", (5.0, 7.0))


def after(**spent):
    return IDLE | {name: (5 + ran, 7 + waited) for name, (ran, waited) in spent.items()}


@pytest.mark.parametrize(
    ("reading", "used", "expected"),
    [
        pytest.param(after(a=(1, 0), b=(0.75, 0.25)), 1.75, 0.25, id="a neighbour"),
        pytest.param(after(a=(1, 0), b=(1, 0), c=(0, 0.5)), 2, 0, id="an idle thread"),
        pytest.param(after(a=(1, 0), b=(0.5, 0.5), c=(0.5, 0.5)), 2, 0, id="its own third thread"),
        pytest.param(after(a=(1, 0), b=(0.5, 0.5)), 2, 0, id="its own, which has ended"),
    ],
)
def test_only_waits_that_cannot_be_for_its_own_threads_count(reading, used, expected):
    assert kept_waiting(IDLE, reading, wall=1, used=used, cores=2) == expected


def work():
    end = time.thread_time() + 0.2
    while time.thread_time() < end:
        hashlib.sha256(bytes(4096))


@pytest.mark.skipif(not read_threads(), reason="the kernel does not tell the waits of threads")
def test_the_kernel_tells_how_long_a_neighbour_held_the_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    try:
        with subprocess.Popen(command, stdout=subprocess.PIPE) as neighbour:
            try:
                neighbour.stdout.readline()
                turn = time_turn(work, None, calls=1, has_pool=True)
            finally:
                neighbour.kill()
    finally:
        os.sched_setaffinity(0, cores)
    assert 0.1 < turn.queued < turn.wall - 0.1
