"""A worker has the threads that it was given, no tracer, and no stray forks."""

import itertools
import json
import os
import sys
import time
from functools import partial

import pytest
from support.project import PLAIN_ENGINE, QUICK, naps

import perfsuite
from perfsuite.environments import threads
from perfsuite.host.machine import available_memory, times_throttled, usable_cores
from perfsuite.worker import clock

REPORTS = """
import json, os, subprocess, sys, time

def report(facts):
    with open(os.environ["FACTS"], "a") as log:
        print(json.dumps(facts), file=log)
    return lambda: time.sleep(0.001)

def in_a_child(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()
"""


def facts_of(project, code, *, env=None, engine="", defaults=QUICK):
    """Run the factory `make`, and give what it has reported in each launch."""
    project.factories(REPORTS + code, "make", defaults=defaults)
    project.edit("perfsuite.toml", PLAIN_ENGINE, f"{PLAIN_ENGINE}{engine}\n")
    log = project.root.parent / "facts"
    log.unlink(missing_ok=True)
    outcome = project.perfsuite("run", env={"FACTS": str(log), **(env or {})})
    assert outcome.code == 0, outcome.output
    return [json.loads(line) for line in log.read_text().splitlines()]


COUNTS = """
def make():
    heavy = sorted({"numpy", "onnxruntime", "openvino"} & sys.modules.keys())
    import multiprocessing
    child = in_a_child("import os; print(os.cpu_count())")
    return report([os.cpu_count(), multiprocessing.cpu_count(), int(child), heavy])
"""


def test_pools_sized_by_the_core_count_get_threads_unless_env_says_otherwise(project):
    many = QUICK.replace("threads = 1", "threads = 61")
    assert facts_of(project, COUNTS, defaults=many)[0] == [61, 61, 61, []]
    own = 'env = { PYTHON_CPU_COUNT = "default" }'
    assert facts_of(project, COUNTS, defaults=many, engine=own)[0][:3] == [os.cpu_count()] * 3


SESSIONS = """
import onnxruntime
from onnxruntime.datasets import get_example

def started(count, **named):
    before = len(os.listdir("/proc/self/task"))
    if count is not None:
        named["sess_options"] = onnxruntime.SessionOptions()
        named["sess_options"].intra_op_num_threads = count
    session = onnxruntime.InferenceSession(get_example("sigmoid.onnx"), **named)
    return 1 + len(os.listdir("/proc/self/task")) - before

def make():
    return report([started(None), started(0), started(3)])
"""


@pytest.mark.engines
def test_a_session_of_the_projects_own_gets_threads_in_every_launch(project):
    defaults = QUICK.replace("threads = 1", "threads = 7").replace("launches = 1", "launches = 4")
    launches = facts_of(project, SESSIONS, defaults=defaults)
    assert len(launches) >= 4
    assert all(each == [7, 7, 3] for each in launches), launches


V1 = ("3:cpuset:/\n1:cpu,cpuacct:{}\n0::/\n", "cgroup cgroup rw,cpu,cpuacct")
V2 = ("0::{}\n", "cgroup2 cgroup2 rw")
PERIOD = {"cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("version", "group", "root", "files", "cores"),
    [
        (V2, "/", "/", {"cpu.max": "max 100000"}, 16),
        (V2, "/", "/", {"cpu.max": "250000 100000"}, 2),
        (V2, "/", "/", {"cpu.max": "50000 100000"}, 1),
        (V2, "/", "/", {"cpu.max": "9900000 100000"}, 16),
        (V2, "/a/b", "/", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        (V1, "/", "/", {"cpu.cfs_quota_us": "-1", **PERIOD}, 16),
        (V1, "/docker/c0", "/docker/c0", {"cpu.cfs_quota_us": "400000", **PERIOD}, 4),
    ],
)
def test_usable_cores_follow_the_mask_and_the_quota(
    tmp_path, monkeypatch, version, group, root, files, cores
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    (tmp_path / "cgroup").write_text(version[0].format(group))
    (tmp_path / "mountinfo").write_text(f"37 36 0:33 {root} {tmp_path}/fs rw - {version[1]}\n")
    (tmp_path / "fs/a/b").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "fs" / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize(
    ("groups", "kind", "limit", "usage"),
    [
        ("0::/a/b\n", "cgroup2 cgroup2 rw", "memory.max", "anon 300\nfile 500\nshmem 100"),
        ("4:memory:/a/b\n", "cgroup cgroup rw", "memory.limit_in_bytes", "total_rss 400"),
    ],
)
def test_the_memory_limit_of_a_group_above_holds_too(tmp_path, groups, kind, limit, usage):
    (tmp_path / "cgroup").write_text(groups)
    (tmp_path / "mountinfo").write_text(f"37 36 0:33 / {tmp_path}/fs rw - {kind}\n")
    (tmp_path / "fs/a/b").mkdir(parents=True)
    files = {limit: "1000", f"b/{limit}": "max", "memory.stat": usage, "cpu.stat": "nr_throttled 7"}
    for name, text in files.items():
        (tmp_path / "fs/a" / name).write_text(f"{text}\n")
    assert available_memory(tmp_path) == 600
    assert times_throttled(tmp_path) == 7 * (limit == "memory.max")


def test_calls_that_a_quota_held_back_get_a_note(project, monkeypatch):
    monkeypatch.setattr("perfsuite.measuring.launcher.times_throttled", itertools.count().__next__)
    naps(project, a="return nap(0.001)", defaults=QUICK)
    (case,) = perfsuite.run(matrix=project.root / "perfsuite.toml").cases
    assert "a CPU quota held its calls back" in str(case.notes)


def test_a_cpu_clock_that_moves_in_ticks_gives_no_cpu_time(monkeypatch):
    def timed():
        clock._has_a_fine_cpu_clock.cache_clear()
        return [clock.time_turn(partial(sum, range(10**5)), None, calls=1).cpu for _ in range(5)]

    with monkeypatch.context() as gvisor:
        for name in ("thread_time", "process_time"):
            gvisor.setattr(clock, name, lambda: time.thread_time() // 0.01 * 0.01)
        assert timed() == [None] * 5
    assert clock._has_a_fine_cpu_clock.__wrapped__()
    clock._has_a_fine_cpu_clock.cache_clear()


def test_without_threads_the_usable_cores_are_the_default(project, monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 5)
    monkeypatch.setattr("psutil.cpu_count", lambda logical=True: 64)
    unset = QUICK.replace("threads = 1\n", "")
    assert facts_of(project, COUNTS, defaults=unset)[0][:3] == [5, 5, 5]
    own = threads.with_threads({"OMP_NUM_THREADS": "2"}, None)
    assert (own["OMP_NUM_THREADS"], own["RAYON_NUM_THREADS"]) == ("2", "5")
    assert "MKL_NUM_THREADS" not in own
    monkeypatch.setattr(threads, "usable_cores", lambda: 64)
    assert threads.with_threads({}, None) == {}


TRACED = """
import threading, tracemalloc

def make():
    child = in_a_child("import tracemalloc; print(tracemalloc.is_tracing())")
    found = {
        "trace": sys.gettrace() or threading.gettrace(),
        "profile": sys.getprofile(),
        "allocations": tracemalloc.is_tracing(),
        "child": child == "True",
        "checks": sys.flags.dev_mode,
        "coverage": {"COV_CORE_SOURCE", "COVERAGE_PROCESS_CONFIG"} & os.environ.keys(),
    }
    return report([name for name, value in found.items() if value])
"""
TRACES_AT_THE_START = """
import os, sys, threading
if "SPY" in os.environ:
    sys.settrace(lambda *_: None)
    threading.settrace(lambda *_: None)
if "PROFILER" in os.environ:
    sys.setprofile(lambda *_: None)
"""


def test_no_tracer_reaches_a_worker(project, monkeypatch):
    folder = project.write("../site/sitecustomize.py", TRACES_AT_THE_START).parent
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setattr("support.project._PYTHONPATH", str(folder))
    names = ["SPY", "PROFILER", "PYTHONTRACEMALLOC", "PYTHONDEVMODE", "COV_CORE_SOURCE"]
    inherited = dict.fromkeys([*names, "COVERAGE_PROCESS_CONFIG"], "1")
    assert facts_of(project, TRACED, env=inherited)[0] == []


FORKS = """
import os, sys, time

def forked(ending, status=0):
    if not (child := os.fork()):
        return ending()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == status
    return 1

def factory():
    forked(int)
    return lambda: time.sleep(0.001)

def returns(): return lambda: forked(int)
def ends(): return lambda: forked(lambda: os._exit(0))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_child_that_comes_back_from_the_users_code_costs_its_case(project):
    project.factories(FORKS, "factory", "returns", "ends", block='timeout = "20s"')
    *strays, ended = project.perfsuite("run").document["cases"]
    assert all("End it with os._exit()" in case["reason"] for case in strays), strays
    assert ended["status"] == "ok"
