import itertools
import json
import time

from support.project import PERF_TEST, QUICK

from perfsuite.host.locks import DeviceLock

# Every load, call and tick of a background thread leaves its time in a file of its process.
BENCH = """
import os, threading, time

def make(n):
    log = open(f"{os.getpid()}.log", "w", buffering=1)
    def mark(kind):
        log.write(f"{kind} {time.monotonic()}\\n")
    def spin():
        while True:
            mark("idle")
            time.sleep(0.002)
    threading.Thread(target=spin, daemon=True).start()
    time.sleep(0.05 * n)
    def call():
        mark("call")
        time.sleep(0.002)
    return call
"""


def test_nothing_of_ours_runs_beside_a_timed_section(project):
    defaults = QUICK.replace("launches = 1", "launches = 2")
    project.factories(BENCH, "make", block="params = { n = [1, 2, 3, 4] }", defaults=defaults)
    project.write("test_perf.py", PERF_TEST)
    other = project.start("perfsuite", "run")
    outcome = project.pytest("-m", "perf", "-n", "2")
    assert (outcome.code, project.finish(other).code) == (0, 0), outcome.output

    assert len(outcome.cases) == 4
    assert all(len(case["metrics"]["latency"]["samples"]) == 2 for case in outcome.cases.values())
    runs = [json.loads(path.read_text()) for path in project.stored_runs()]
    assert [(run["complete"], len(run["cases"])) for run in runs] == [(True, 4), (True, 4)]

    logs = [
        [line.split() for line in path.read_text().splitlines()]
        for path in project.root.glob("*.log")
    ]
    assert len(logs) == 16
    for timed, beside in itertools.permutations(logs, 2):
        calls = [float(at) for kind, at in timed if kind == "call"]
        assert not [at for _, at in beside if calls[0] < float(at) < calls[-1]]


def test_waiting_for_the_device_does_not_count_against_the_timeout(project):
    project.factories("def make(): return int", "make", block='timeout = "2s"')
    with DeviceLock("cpu").exclusive():
        waiting = project.start("perfsuite", "run")
        assert "waiting for another perfsuite process" in waiting.stdout.readline()
        time.sleep(3)
    assert project.finish(waiting).code == 0
