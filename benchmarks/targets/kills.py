"""Whether `run` and `compare` can be killed at any moment, and resumed, with nothing lost or left.

Each is started with --resume and killed at a seeded time, again and again until it finishes.
It exits 1 at the first finished case that is lost or measured again, or process that lives on.
"""

import argparse
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import gate
import psutil

CASES = 6
SIGNALS = [signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGINT]
# Each launch leaves a daemon behind, in a session of its own. Half of HEAD's cases are wrong,
# which one launch decides, so that a comparison finishes cases all along.
BENCH = """
import subprocess, time

def make(n):
    subprocess.run(["/bin/sh", "-c", "sleep 900 &"], start_new_session=True)
    return lambda: time.sleep(0.002) or {value}
"""
MATRIX = f"""
defaults = {{ launches = 2, min_time = "100ms", threshold = "100%", gate = "latency" }}
engines.plain.kind = "python"
workloads.nap = {{ kind = "python", factory = "bench:make" }}
matrix = {{ workload = "nap", engine = "plain", params.n = {list(range(CASES))} }}
"""
ANNOUNCED = {
    "run": re.compile(r"\] (\S+)\n  ok"),
    "compare": re.compile(r"  (\S+): (?:wrong|unchanged)\n"),
}


def survivors(root: Path) -> list[str]:
    """Everything that was started works in the project or in its cache."""
    deadline = time.monotonic() + 10
    while True:
        found = [
            " ".join(each.info["cmdline"])
            for each in psutil.process_iter(["cwd", "cmdline"])
            if (each.info["cwd"] or "").startswith(str(root.parent))
        ]
        if not found or time.monotonic() > deadline:
            return found
        time.sleep(0.05)


def finished(output: Path) -> dict[str, dict]:
    """It must be whole JSON after any kill."""
    cases = json.loads(output.read_text())["cases"] if output.exists() else []
    return {c["id"]: c for c in cases if c.get("verdict") != "error" and not c.get("open")}


def kill_until_finished(root: Path, command: str, chance: random.Random, tally: Counter) -> None:
    output, kept = root.parent / f"{tally['series']}.json", {}
    arguments = [command, *["HEAD"] * (command == "compare"), "--resume", "--json", output]
    env = os.environ | {
        f"PERFSUITE_{name}_DIR": str(root.parent / name / str(tally["series"]))
        for name in ("RESULTS", "CACHE", "LOCK")
    }
    for attempt in range(1000):
        start = [sys.executable, "-m", "perfsuite", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = subprocess.Popen(start, cwd=root, env=env, **pipes)
        try:
            process.wait(chance.uniform(0.1, 2.5 + attempt / 2))
        except subprocess.TimeoutExpired:
            process.send_signal(number := chance.choice(SIGNALS))
            tally.update(["kills", command, number.name, *["of a resumed one"] * bool(kept)])
        printed, now = process.communicate()[0], finished(output)
        lost = {*ANNOUNCED[command].findall(printed), *kept} - now.keys()
        again = [name for name in kept if name in now and now[name] != kept[name]]
        if left := survivors(root) or lost or again:
            sys.exit(f"{command}: left, lost or measured again: {left}\n{printed}")
        kept = now
        if output.exists() and json.loads(output.read_text())["complete"]:
            assert len(kept) == CASES, printed
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    chance, tally = random.Random(options.seed), Counter()
    with tempfile.TemporaryDirectory() as folder:
        (root := Path(folder).resolve() / "project").mkdir()
        (root / "perfsuite.toml").write_text(MATRIX)
        (root / "bench.py").write_text(BENCH.format(value=0))
        gate.git(root, "init")
        gate.commit(root)
        (root / "bench.py").write_text(BENCH.format(value="n % 2"))
        while tally["kills"] < options.kills:
            tally["series"] += 1
            kill_until_finished(root, min("run", "compare", key=tally.__getitem__), chance, tally)
    print(f"nothing was lost or left: {dict(tally)}")


if __name__ == "__main__":
    main()
