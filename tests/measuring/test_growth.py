"""Leaks, and what only looks like one."""

import json
from types import SimpleNamespace

import pytest
from support.project import QUICK, verdicts

from perfsuite.worker.probes import growth as probe
from perfsuite.worker.probes.growth import Growth, Kept

MIB = 2**20
COUNTING = """
import ctypes, itertools, mmap, time

kept, libc = [], ctypes.CDLL(None)

def doing(work):
    count = itertools.count(1)
    def call():
        time.sleep(0.002)
        work(next(count))
    return call

def mapped(n):
    kept.append(mmap.mmap(-1, 2**18, flags=mmap.MAP_PRIVATE))
    kept[-1].write(b"x" * 2**18)

"""
LEAKS = {
    "in_python": "kept.append(b'x' * 100_000)",
    "by_malloc": "libc.malloc(50_000)",
    "by_mmap": "mapped(n)",
}


def bench(project, block="", **work):
    code = "".join(f"def {name}(): return doing(lambda n: {body})\n" for name, body in work.items())
    project.factories(COUNTING + code, *work, block=block, defaults=QUICK + 'threshold = "50%"\n')


@pytest.mark.parametrize(
    ("kept", "expected"),
    [
        (lambda n: 0, 0),
        (lambda n: 5000 * n, 5000),
        (lambda n: MIB * min(n, 40), 0),
        (lambda n: 50 * MIB * (n > 150), 0),
        (lambda n: MIB * (n % 7), 0),
        (lambda n: MIB * (n // 20), pytest.approx(MIB / 20, rel=0.4)),
    ],
    ids=["steady", "a leak", "a cache", "one step", "garbage", "a rare leak"],
)
def test_the_bytes_kept_for_each_call(kept, expected):
    calls = 0
    growth = Growth(None, lambda: Kept(kept(calls), 0))
    assert growth.per_call is None
    while calls < 300:
        with growth.around_calls(1):
            calls += 1
    assert growth.per_call == expected


@pytest.mark.slow
def test_leaks_fail_and_a_cache_that_fills_and_stops_does_not(project):
    block = 'gate = ["memory_growth"]'
    bench(project, block, **dict.fromkeys([*LEAKS, "cache"], "None"), known=LEAKS["in_python"])
    project.commit()
    cache = "n < 15 and kept.append(b'x' * 100_000)"
    bench(project, block + '\nmax_warmup = "1s"', **LEAKS, cache=cache, known=LEAKS["in_python"])
    outcome = project.perfsuite("compare", "main")
    steady = {"cache": "unchanged", "known": "unchanged"}
    assert verdicts(outcome) == dict.fromkeys(LEAKS, "regressed") | steady
    found = outcome.cases["by_malloc-plain"]
    assert found["metrics"]["memory_growth"]["difference"] == pytest.approx(50_000, rel=0.1)
    assert found["reason"].endswith("KiB a call")


def test_the_peak_and_its_budget_cover_the_whole_launch(project):
    bench(project, 'budget = { peak_rss = "80MiB" }', late="n == 4 and len(b'x' * 100 * 2**20)")
    outcome = project.perfsuite("run")
    assert outcome.code == 1
    assert outcome.only["metrics"]["peak_rss_second_call"]["summary"]["max"] < 80 * MIB


def test_results_from_before_the_peak_covered_a_launch_show_no_regression(project):
    def stored(name, **figures):
        metrics = {k: {"unit": "B", "samples": [[v * MIB]] * 8} for k, v in figures.items()}
        if "peak_rss_second_call" in metrics:
            metrics["peak_rss_second_call"]["gate"] = "request"
        case = {"id": "a", "workload": "a", "engine": "e", "status": "ok", "metrics": metrics}
        return project.write(f"runs/{name}.json", json.dumps({"format": 1, "cases": [case]}))

    old = [stored(f"a{n}", peak_rss=100) for n in range(10)]
    new = [stored(f"b{n}", peak_rss=300, peak_rss_second_call=100) for n in range(10)]
    assert project.perfsuite("history", *old, *new).document["changes"] == []
    assert project.perfsuite("compare", old[0], new[0]).only["verdict"] == "unchanged"
    larger = stored("c", peak_rss=900, peak_rss_second_call=100)
    assert project.perfsuite("compare", new[0], larger).only["verdict"] == "regressed"


def test_without_glibcs_counts_a_creeping_heap_is_no_leak_and_a_note_says_so(monkeypatch):
    notes, calls = [], 0
    monkeypatch.setattr(probe, "_counts_exactly", lambda: False)
    monkeypatch.setattr(probe, "bytes_kept", lambda: Kept(0, 5000 * calls))
    growth = Growth(SimpleNamespace(emit=lambda _, text: notes.append(text)))
    while calls < 300:
        with growth.around_calls(1):
            calls += 1
    assert not growth.wants_more_calls({"memory_growth": 1024})
    assert growth.figures(print) == {"memory_growth": 0}
    assert "only resident memory" in notes[0]
