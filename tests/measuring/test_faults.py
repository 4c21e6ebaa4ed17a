import os
import signal

import psutil
import pytest
from support.project import PERF_TEST, is_running, wait_for

BENCH = """
import ctypes, os, resource, signal, subprocess, sys, time

def fine():
    return lambda: None

def segfault():
    print("last words")
    return lambda: ctypes.string_at(0)

def forked_segfault():
    if os.fork() == 0:
        time.sleep(600)
    return segfault()

def hang():
    print("last words")
    return lambda: ctypes.PyDLL(None).sleep(600)  # holds the GIL

def oom_killed():
    print("last words")
    return lambda: os.kill(os.getpid(), signal.SIGKILL)

def memory_error():
    print("last words")
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    return lambda: bytearray(2**31)

def flood():
    def call():
        while True:
            os.write(1, b"last words\\n" * 100_000)
    return call

def exits():
    print("last words")
    return lambda: os._exit(0)

def raises():
    print("last words")
    return lambda: 1 / 0

def chatty():
    os.write(1, b'{"protocol": 1, "reply": {}}\\n' * 500_000)
    return lambda: print("\\x1b[2J noise")

def stuck():
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    def call():
        with open("pids.tmp", "w") as file:
            print(os.getpid(), child.pid, file=file)
        os.rename("pids.tmp", "pids")
        time.sleep(600)
    return call
"""


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("segfault", "killed by SIGSEGV"),
        ("forked_segfault", "killed by SIGSEGV"),
        ("hang", "a call timed out after 3.00 s"),
        ("oom_killed", "ran out of memory"),
        ("memory_error", "ran out of memory"),
        ("flood", "flooding its output"),
        ("exits", "exited with status 0"),
        ("raises", "ZeroDivisionError"),
    ],
)
def test_a_fault_costs_one_case_and_shows_the_last_output(project, fault, reason):
    project.factories(BENCH, fault, "fine", block='timeout = "3s"' if fault == "hang" else "")
    outcome = project.perfsuite("run")
    broken, fine = outcome.cases.values()
    assert (outcome.code, broken["status"], fine["status"]) == (3, "error", "ok")
    assert reason in broken["reason"]
    assert "last words" in broken["reason"]
    assert broken["metrics"] == {}
    assert len(outcome.output) < 10_000
    if fault in ("hang", "segfault"):
        assert "bench.py" in broken["reason"], "the stack should show where"


def test_printing_cannot_disturb_the_protocol(project):
    project.factories(BENCH, "chatty")
    assert project.perfsuite("run").code == 0


@pytest.mark.parametrize("front", ["perfsuite", "pytest"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_ending_the_parent_keeps_finished_cases_and_leaves_no_worker(project, front, number):
    project.factories(BENCH, "fine", "stuck")
    project.write("test_perf.py", PERF_TEST)
    arguments = (
        ["run", "--json", project.json] if front == "perfsuite" else [f"--perf-json={project.json}"]
    )
    parent = project.start(front, *arguments)
    wait_for((project.root / "pids").exists)
    worker, child = map(int, (project.root / "pids").read_text().split())
    family = [process.pid for process in psutil.Process(parent.pid).children(recursive=True)]
    assert {worker, child} <= set(family)
    os.killpg(worker, signal.SIGSTOP)  # a suspended worker cannot notice anything itself
    os.killpg(parent.pid, number)

    outcome = project.finish(parent)
    assert outcome.code != 0
    assert list(outcome.cases) == ["fine-plain"]
    assert outcome.document["complete"] is False
    wait_for(lambda: not any(map(is_running, family)), timeout=20)
