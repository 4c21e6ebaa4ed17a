"""History, its dashboard and the HTML report at size. It needs Chromium.

Run nothing beside it. It exits 1 if a target is missed.
"""

import json
import math
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from perfsuite.matrix.metrics import COMMON, OF_A_CALL
from perfsuite.results.records import MetricSamples

CASES = 200
STEPS = 10
MOST_GROWTH = 15  # for ten times the input
BROWSER_FLAGS = """headless disable-gpu disable-quic no-first-run disable-background-networking
disable-component-update disable-sync dump-dom"""
# Last in the page, and it forces a layout, so that this and the first chart count.
STOPWATCH = "<script>document.body.offsetHeight;document.title=`took ${performance.now()}`</script>"


def result(number: int, latency: float) -> dict:
    """As perfsuite stores it: seven metrics, and three launches of ten latency samples."""
    metrics = {m.name: MetricSamples.of(m, [[1e8 / 3]] * 3) for m in OF_A_CALL if m.gate != "never"}
    metrics["latency"] = MetricSamples.of(
        COMMON["latency"], [[latency * random.gauss(1, 0.01) for _ in range(10)]] * 3
    )
    named = {"id": f"case{number}", "workload": f"w{number // 2}", "engine": f"e{number % 2}"}
    return {**named, "status": "ok", "metrics": {k: v.model_dump() for k, v in metrics.items()}}


def perfsuite(folder: Path, *arguments: str) -> tuple[float, float]:
    """Seconds, and the peak in MB."""
    start = time.monotonic()
    command = [sys.executable, "-m", "perfsuite", *arguments]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.monotonic() - start, usage.ru_maxrss / 1000


def history(folder: Path, runs: int) -> tuple[float, float]:
    stored = folder / ".perfsuite" / "results"
    stored.mkdir(parents=True)
    levels = [[json.dumps(result(0, level)) for _ in range(500)] for level in (0.02, 0.022)]
    for run in range(runs):
        cases = (
            random.choice(levels[n < STEPS and run >= runs // 2]).replace("case0", f"case{n}")
            for n in range(CASES)
        )
        (stored / f"{run:05}.json").write_text(f'{{"format": 1, "cases": [{",".join(cases)}]}}')
    seconds, peak = perfsuite(folder, "history", "--json", "history.json")
    found = [
        change["index"] for change in json.loads((folder / "history.json").read_text())["changes"]
    ]
    print(
        f"history of {runs} runs: {seconds:.1f} s, {peak:.0f} MB, {len(found)} changes", flush=True
    )
    assert found == [runs // 2] * STEPS
    shutil.rmtree(stored)
    return seconds, peak


def page(folder: Path, cases: int) -> float:
    change = {"verdict": "regressed", "ratio": 1.1, "low": 1.05, "high": 1.15}
    base, head = result(0, 0.02), result(0, 0.022)
    facts = {"workload": "w", "engine": "e", "verdict": "regressed", "metrics": {"latency": change}}
    compared = [{"id": f"case{n}", **facts, "base": base, "head": head} for n in range(cases)]
    (folder / "c.json").write_text(json.dumps({"format": 1, "cases": compared}))
    written, _ = perfsuite(folder, "report", "c.json", "--html", "page.html")
    seconds = seconds_to_open(folder)
    print(f"page of {cases} cases: written in {written:.1f} s, opens in {seconds:.2f} s")
    return seconds


def dashboard(folder: Path, merges: int) -> float:
    """The first case creeps after the last release, and the second has a waiver."""
    subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
    stream = "".join(
        f"commit refs/heads/main\ncommitter A <a@invalid> {1_700_000_000 + 40_000 * n} +0000\n"
        f"data <<.\nMerge change {n}\n.\n"
        for n in range(merges + 1)
    )
    subprocess.run(
        ["git", "fast-import", "--quiet"], input=stream, text=True, cwd=folder, check=True
    )
    listing = ["git", "rev-list", "--reverse", "main"]
    commits = subprocess.check_output(listing, cwd=folder, text=True).split()
    for number, position in enumerate(range(merges // 10, merges, merges // 10)):
        subprocess.run(["git", "tag", f"v1.{number}", commits[position]], cwd=folder, check=True)

    def change(log: float) -> dict:
        logs = [round(random.gauss(log, 0.003), 5) for _ in range(7)]
        ratio = math.exp(sum(logs) / len(logs))
        return {"ratio": ratio, "log_ratios": logs, "unit": "s", "threshold": 0.02}

    usual = [
        json.dumps({e: change(0) for e in ("latency", "cpu_time", "peak_rss")}) for _ in range(5000)
    ]
    for n in range(merges):
        metrics, accepted = random.choices(usual, k=CASES), ["[]"] * CASES
        if n >= 0.9 * merges:
            metrics[0] = json.dumps({"latency": change(0.001)})
        if n == merges // 2:
            metrics[1] = json.dumps({"latency": change(0.1)})
            accepted[1] = '[{"metric": "latency", "reason": "a larger model"}]'
        cases = ",".join(
            f'{{"id": "case{k}", "verdict": "unchanged", "metrics": {m}, "accepted": {a}}}'
            for k, (m, a) in enumerate(zip(metrics, accepted, strict=True))
        )
        sides = f'"base": {{"commit": "{commits[n]}"}}, "head": {{"commit": "{commits[n + 1]}"}}'
        (folder / f"{n}.json").write_text(f'{{"format": 1, {sides}, "cases": [{cases}]}}')
    files = [f"{n}.json" for n in range(merges)]
    written, peak = perfsuite(
        folder, "history", *files, "--html", "page.html", "--json", "out.json"
    )
    trends = json.loads((folder / "out.json").read_text())["trends"]
    assert [each["id"] for each in trends if each["verdict"] == "creep"] == ["case0"]
    seconds, size = seconds_to_open(folder), (folder / "page.html").stat().st_size / 1e6
    print(f"dashboard of {merges} merges: written in {written:.1f} s with {peak:.0f} MB", end="; ")
    print(f"{size:.1f} MB, opens in {seconds:.2f} s")
    return seconds


def seconds_to_open(folder: Path) -> float:
    with (folder / "page.html").open("a") as file:
        file.write(STOPWATCH)
    flags = [f"--{flag}" for flag in BROWSER_FLAGS.split() + ["no-sandbox"] * (os.geteuid() == 0)]
    command = ["chromium", *flags, f"--user-data-dir={folder}/browser", folder / "page.html"]
    dom = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return float(re.search(r"<title>took ([\d.]+)", dom)[1]) / 1000


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        opens, opens_larger = page(folder, 1000), page(folder, 10_000)
        trends_open = dashboard(folder / "merges", 2000)
        (seconds, peak), (longer, _) = history(folder, 1000), history(folder, 10_000)
    linear = max(longer / seconds, opens_larger / opens) < MOST_GROWTH
    return 0 if seconds < 10 and peak < 1000 and max(opens, trends_open) < 2 and linear else 1


if __name__ == "__main__":
    raise SystemExit(main())
