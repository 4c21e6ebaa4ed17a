"""What a verdict rests on."""

import itertools
import math
import statistics
from pathlib import Path

import pytest
from scipy.stats import t, trim_mean
from support.project import GATE, QUICK, verdicts

SPINS = """
import fcntl, itertools, time

def spin(seconds, clock=time.thread_time):
    count = itertools.count(1)
    def call():
        end = clock() + seconds(next(count))
        while clock() < end:
            pass
    return call

def holding(path, work):
    file = open(path, "w")
    def call():
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        work()
        fcntl.flock(file, fcntl.LOCK_UN)
    return call

def and_nap(call, seconds):
    count = itertools.count(1)
    return lambda: (call(), next(count) > 4 and time.sleep(seconds))[0]

"""


def compared(project, before, after, *flags, defaults=GATE):
    for bodies in (before, after):
        code = SPINS + "".join(f"def {name}(): return {body}\n" for name, body in bodies.items())
        project.factories(code, *bodies, defaults=defaults)
        if bodies is before:
            project.commit()
    return project.perfsuite("compare", "main", *flags)


def test_sides_that_share_a_core_are_each_timed_by_their_own_share(project):
    work = "spin(lambda n: 0.02)"
    before = {"same": work, "slower": work, "blocks": work}
    after = before | {"slower": "spin(lambda n: 0.06)", "blocks": f"and_nap({work}, 0.08)"}
    outcome = compared(project, before, after)
    slower = {"slower": "regressed", "blocks": "regressed"}
    assert verdicts(outcome) == {"same": "unchanged"} | slower
    heads = {case["workload"]: case["head"] for case in outcome.cases.values()}
    assert not heads["same"]["details"]["sliced"][0]
    assert any(heads["same"]["details"]["sliced"]) == Path("/proc/thread-self/schedstat").exists()
    assert heads["same"]["metrics"]["latency"]["summary"]["median"] == pytest.approx(0.02, rel=0.4)
    outcome = project.perfsuite("compare", "main", "-k", "same", "--alternate", "calls")
    assert not any(outcome.only["head"]["details"]["sliced"])


def test_calls_that_collide_in_slices_are_compared_without_them(project, tmp_path):
    body = {"a": f"holding({str(tmp_path / 'lock')!r}, spin(lambda n: 0.03))"}
    case = compared(project, body, dict(body)).only
    assert case["verdict"] == "unchanged", case["reason"]
    assert not any(case["head"]["details"]["sliced"])
    assert any("slices were dropped" in note and "BlockingIO" in note for note in case["notes"])


def test_a_verdict_can_be_worked_out_again_from_its_json(project):
    """As docs/analysis.md says, with none of perfsuite's code."""
    before, after = {"a": "spin(lambda n: 0.002)"}, {"a": "spin(lambda n: 0.005)"}
    outcome = compared(project, before, after, defaults=QUICK)
    case, run = outcome.only, outcome.document
    base, head = (
        [
            cpu or wall
            for cpu, wall in zip(
                side["details"]["cpu_samples"], side["metrics"]["latency"]["samples"], strict=True
            )
        ]
        for side in (case["base"], case["head"])
    )
    launches = list(zip(base, head, strict=True))
    logs = {
        "latency": [
            trim_mean([math.log(y / x) for x, y in zip(*each, strict=True)], 0.2)
            for each in launches
        ],
        "throughput": [math.log(sum(old) / sum(new)) for old, new in launches],
    }
    count, share = len(case["trials"]), run["false_alarm_rate"] / run["tests"] / 2
    look = max(0, count - math.ceil(math.log(1 / share, 4)))
    for name, each in logs.items():
        rest = iter(each)
        found = [statistics.fmean(itertools.islice(rest, size)) for size in case["trials"]]
        change, error = (
            case["metrics"][name],
            max(0.001, statistics.stdev(found)) / math.sqrt(count),
        )
        margin = t.isf(share * 2 / (look + 2) / (look + 3), count - 1) * error
        assert change["log_ratios"] == pytest.approx(found)
        assert change["low"] == pytest.approx(math.exp(statistics.fmean(found) - margin))
    assert case["verdict"] == "regressed"
