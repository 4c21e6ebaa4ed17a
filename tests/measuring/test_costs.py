"""`startup`, `cpu_time`, `call_memory` and their kin, in real workers."""

import sys
from importlib.machinery import SourceFileLoader

import pytest
from support.project import GATE, QUICK, naps
from support.scripted import steady

from perfsuite.worker.bytecode import Bytecode

MB = 10**6
COSTS = """
import functools, subprocess, sys, threading, time

def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass

def loads_eagerly():
    time.sleep(0.5), len(b"x" * 200_000_000)
    return lambda: time.sleep(0.01)

def loads_lazily():
    load = functools.cache(loads_eagerly)
    return lambda: load()()

def takes_memory():
    loads_eagerly()
    return lambda: len(b"x" * 60_000_000)

def spins_in_a_thread():
    def call():
        thread = threading.Thread(target=spin, args=[0.02])
        thread.start(), thread.join()
    return call

WORK = "import time; end = time.thread_time() + 0.02\\nwhile time.thread_time() < end: pass"

def spins_in_a_child():
    return lambda: subprocess.run([sys.executable, "-S", "-c", WORK]).returncode

def served(work):
    code = f"import sys; kept = []\\nfor _ in sys.stdin: exec({work!r}); print(flush=True)"
    server = subprocess.Popen([sys.executable, "-S", "-c", code], stdin=-1, stdout=-1, bufsize=0)
    return lambda: (server.stdin.write(b"\\n"), server.stdout.readline())

def spins_in_a_server():
    return served(WORK)

def leaks_in_a_server():
    return served("import time; time.sleep(0.002); kept.append(b'x' * 50_000)")

def plans_each_size():
    plan = functools.cache(lambda width: time.sleep(0.1))
    return lambda width: (plan(width), time.sleep(0.001))
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these counters")


def measured(project, *names, **more):
    project.factories(COSTS, *names, **more)
    cases = project.perfsuite("run").cases.values()
    return [{k: v["summary"]["median"] for k, v in case["metrics"].items()} for case in cases]


def test_work_and_memory_that_move_into_the_first_call_change_nothing(project):
    eager, lazy, bigger = measured(project, "loads_eagerly", "loads_lazily", "takes_memory")
    assert min(eager["startup"], lazy["startup"]) > 0.5 > lazy["load_time"]
    assert lazy["call_memory"] == pytest.approx(eager["call_memory"], abs=4 * MB)
    assert bigger["call_memory"] - eager["call_memory"] == pytest.approx(60 * MB, abs=5 * MB)
    assert bigger["peak_rss"] == pytest.approx(eager["peak_rss"], abs=4 * MB)
    assert eager["cpu_time"] < 0.005


def test_cpu_time_counts_threads_and_descendants(project):
    for figures in measured(project, "spins_in_a_thread", "spins_in_a_child", "spins_in_a_server"):
        assert 0.019 < figures["cpu_time"] < 0.1


def test_a_leak_in_a_server_is_followed_until_it_shows(project):
    leaking, sound = measured(project, "leaks_in_a_server", "spins_in_a_server")
    assert leaking["memory_growth"] == pytest.approx(50_000, rel=0.3)
    assert sound["memory_growth"] < 1024


def test_the_first_calls_of_a_cycle_are_summed(project):
    project.factories(COSTS, "plans_each_size")
    project.edit("perfsuite.toml", "[[matrix]]", "cycle.width = [1, 2, 3, 4]\n[[matrix]]")
    metrics = project.perfsuite("run").only["metrics"]
    assert (
        0.3 < metrics["cycle_startup"]["samples"][0][0] > 30 * metrics["latency"]["summary"]["min"]
    )


def test_more_busy_cores_than_threads_get_a_note(bench):
    def notes(cpu_time):
        side = steady(0.1, figures={"cpu_time": cpu_time})
        return bench.decide(side, side, settings="threads = 1").notes

    assert notes(0.11) == []
    assert notes(0.2) == ["its calls keep 2.0 cores busy, although `threads` is 1"]


def test_a_module_without_bytecode_is_compiled_once_and_outside_its_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(SourceFileLoader, "source_to_code", SourceFileLoader.source_to_code)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source, kept = tmp_path / "code" / "module.py", tmp_path / "kept"
    source.parent.mkdir(), kept.mkdir()
    bytecode, seen = Bytecode(str(kept)), []
    for value in (1, 1, 2):
        source.write_text(f"value = {value}")
        found, before = {}, bytecode.seconds_compiled
        exec(SourceFileLoader("module", str(source)).get_code("module"), found)
        seen.append((found["value"], bytecode.seconds_compiled > before))
    assert seen == [(1, True), (1, False), (2, True)]
    assert list(source.parent.iterdir()) == [source]


def test_a_start_that_had_to_compile_is_not_measured(project):
    project.write("large.py", "".join(f"def f{n}(x): return x + {n}\n" for n in range(30_000)))
    log = "import large; print(file=open('loads.log', 'a')); return nap(0.001)"
    naps(project, a=log, defaults=QUICK.replace("launches = 1", "launches = 2"))
    assert len(project.perfsuite("run").only["metrics"]["startup"]["samples"]) == 2
    assert (project.root / "loads.log").read_text() == "\n" * 3


@pytest.mark.parametrize(("time", "why"), [("5min", "over its budget"), ("1ms", "needs 459 calls")])
def test_a_budget_on_a_tail_is_held_to_enough_single_calls(project, time, why):
    rare = (
        "import itertools; n = itertools.count(1); return lambda: next(n) % 25 or time.sleep(0.002)"
    )
    limit = "1.5ms" if why == "over its budget" else "1s"
    naps(
        project,
        a=rare,
        block=f'budget.latency_p99 = "{limit}"\ncompare_time = "{time}"\nmin_time = "1ms"',
    )
    outcome = project.perfsuite("run")
    assert (outcome.code, why in outcome.only["reason"]) == (1, True)


def test_what_only_the_base_gates_is_still_measured(project):
    gated = GATE.replace('["latency"]', '["latency", "memory_growth"]')
    naps(project, a="return nap(0.002)", defaults=gated)
    project.commit()
    leaks = "kept = []; return lambda: (kept.append(b'x' * 100_000), nap(0.002)())[1]"
    naps(project, a=leaks, defaults=GATE.replace('"300ms"', '"1ms"'))
    case = project.perfsuite("compare", "main").only
    assert (case["verdict"], case["accepted"][0]["metric"]) == ("accepted", "memory_growth")
    assert "max_warmup" in case["reason"]
