"""Capacity: against a formula and LoadGen, with a planted loss, and with none.

    capacity.py formula|loadgen|planted-queue|planted-model|unchanged-queue|unchanged-model

It exits 1 if a target is missed. Run it on an otherwise idle machine.
"""

import argparse
import contextlib
import math
import queue
import re
import statistics
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import commit_all, run_perfsuite
from scipy.optimize import brentq
from traffic import TOP, case, make_project
from traffic_models import int8_service

DEFAULTS = TOP.replace('threshold = "10%"\n', "")
SERVICE = 0.004  # seconds that `steady_service` sleeps
LIMIT = 0.025  # on the p99 of MiniLM
RUNS, LOADGEN_SECONDS = 5, 3
SUBJECTS = {
    "queue": {"factory": "steady_service", "limit": 10 * SERVICE},
    "model": {"factory": "int8_service", "limit": LIMIT},
}


def block(limit: float) -> str:
    return f'load = {{ concurrency = 1, within = {{ latency_p99 = "{limit * 1e3:g}ms" }} }}'


def summary(root: Path) -> dict:
    (only,) = run_perfsuite(root, "run")[1]["cases"]
    return {name: each["summary"] for name, each in only["metrics"].items()}


def share_within(busy: float, services: float) -> float:
    """Erlang's formula, for one server with random arrivals and calls that all take as long."""
    wait = services - 1
    return (1 - busy) * sum(
        (busy * (k - wait)) ** k / math.factorial(k) * math.exp(busy * (wait - k))
        for k in range(math.floor(wait) + 1)
    )


def against_a_formula(root: Path) -> bool:
    is_met = True
    for services in (5, 10, 15):
        commit_all(root, DEFAULTS + case("queue", "steady_service", "", block(services * SERVICE)))
        found = summary(root)
        call = found["latency"]["mean"]  # A sleep takes a little longer than it is asked to.
        limit = services * SERVICE / call
        true = brentq(lambda busy, n=limit: share_within(busy, n) - 0.99, 0.01, 0.99) / call
        ratio = found["capacity"]["median"] / true
        print(f"a p99 of {services} calls: {ratio:.3f} of the formula's {true:.1f}/s")
        is_met &= abs(ratio - 1) <= 0.05
    return is_met


def against_loadgen(root: Path) -> bool:
    ours, theirs = [], []
    with contextlib.chdir(root):
        call = int8_service()
    for seed in range(RUNS):
        commit_all(root, DEFAULTS + case("embed", "int8_service", f"seed = {seed}", block(LIMIT)))
        ours.append(summary(root)["capacity"]["median"])
        theirs.append(peak_by_loadgen(root, call, seed))
    for tool, rates in (("perfsuite", ours), ("LoadGen", theirs)):
        print(f"{tool}: {statistics.median(rates):.0f}/s ({min(rates):.0f} to {max(rates):.0f})")
    return min(theirs) <= statistics.median(ours) <= max(theirs)


def peak_by_loadgen(root: Path, call: Callable[[], object], seed: int) -> float:
    """Its own search, in its Server scenario, with one thread that serves the queries."""
    import mlperf_loadgen as lg

    waiting: queue.SimpleQueue = queue.SimpleQueue()

    def serve() -> None:
        while query := waiting.get():
            call()
            lg.QuerySamplesComplete([lg.QuerySampleResponse(query, 0, 0)])

    threading.Thread(target=serve).start()
    settings = lg.TestSettings()
    settings.scenario, settings.mode = lg.TestScenario.Server, lg.TestMode.FindPeakPerformance
    settings.server_target_qps, settings.schedule_rng_seed = 200, seed
    settings.server_target_latency_ns = round(LIMIT * 1e9)
    settings.server_target_latency_percentile = 0.99
    settings.min_duration_ms, settings.min_query_count = LOADGEN_SECONDS * 1000, 918
    system = lg.ConstructSUT(lambda queries: [waiting.put(q.id) for q in queries], lambda: None)
    samples = lg.ConstructQSL(1, 1, lambda _: None, lambda _: None)
    with contextlib.chdir(root.parent):  # for its logs
        lg.StartTest(system, samples, settings)
    waiting.put(None)
    lg.DestroyQSL(samples)
    lg.DestroySUT(system)
    log = (root.parent / "mlperf_log_detail.txt").read_text()
    return float(re.search(r"Found peak performance field: ([\d.]+)", log)[1])


def planted(root: Path, factory: str, limit: float) -> bool:
    """Calls take 8% longer, which costs about 10% of the capacity. Only that is gated."""
    commit_all(root, DEFAULTS + case("it", factory, "", f'{block(limit)}\ngate = "capacity"'))
    code, found = run_perfsuite(root, "compare", "HEAD", "--head-env", "FAULTY=1")
    return code == 1 and found["cases"][0]["metrics"]["capacity"]["verdict"] == "regressed"


def unchanged(root: Path, factory: str, limit: float) -> bool:
    seen: Counter[str] = Counter()
    for seed in range(10):
        commit_all(root, DEFAULTS + case("it", factory, f"seed = {seed}", block(limit)))
        code, found = run_perfsuite(root, "compare", "HEAD")
        seen.update([f"exit {code}", found["cases"][0]["metrics"]["capacity"]["verdict"]])
    print(dict(seen))
    return seen["exit 0"] == 10


if __name__ == "__main__":
    trials = {"formula": against_a_formula, "loadgen": against_loadgen}
    for name, subject in SUBJECTS.items():
        trials |= {f"{e.__name__}-{name}": partial(e, **subject) for e in (planted, unchanged)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="+", choices=trials)
    missed = []
    for trial in parser.parse_args().trials:
        with tempfile.TemporaryDirectory() as folder:
            make_project(Path(folder, "project"))
            missed += [] if trials[trial](Path(folder, "project")) else [trial]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)
