"""`rank` on twelve ways to run MiniLM, against long plain timings of each.

A plain timing is a new process with one loop over the sentences, and none of perfsuite's drivers.
It exits 1 if those find another winner, or if the race takes half their time. Run it on an
otherwise idle machine.
"""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from common import run_perfsuite

from perfsuite.base.variables import NO_TELEMETRY

HERE = Path(__file__).parent
FACTORIES = [f"{each}_{kind}" for each in ("torch", "ort", "openvino") for kind in ("fp32", "int8")]
PROCESSES, SECONDS = 6, 10  # a minute of calls for each candidate
MATRIX = f"""
engines.python.kind = "python"

[workloads.embed]
kind = "python"
factory = "embedders:torch_fp32"
dataset = "sentences.txt"

[[matrix]]
workload = "embed"
engine = "python"
vary = {{ factory = {[f"embedders:{name}" for name in FACTORIES]}, threads = [1, 2] }}
tolerance = {{ cosine = 0.97 }}
"""
PLAIN_TIMING = """
import itertools, statistics, sys, time
from perfsuite.base.pools import hold_threads
hold_threads()
import embedders
embed, sentences = getattr(embedders, sys.argv[1])(), open("sentences.txt").read().splitlines()
for sentence in sentences[:20]:
    embed(sentence)
seconds = []
while sum(seconds) < float(sys.argv[2]):
    for sentence in sentences:
        start = time.perf_counter()
        embed(sentence)
        seconds.append(time.perf_counter() - start)
print(statistics.median(seconds))
"""


def make_project(root: Path) -> None:
    from huggingface_hub import hf_hub_download

    root.mkdir()
    files = {"fp32.onnx": "onnx/model.onnx", "int8.onnx": "onnx/model_quantized.onnx"}
    for name, file in (files | {"tokenizer.json": "tokenizer.json"}).items():
        (root / name).symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", file))
    for name in ("embedders.py", "sentences.txt"):
        shutil.copy(HERE / name, root)
    (root / "perfsuite.toml").write_text(MATRIX)


def plain_timings(root: Path) -> dict[str, list[float]]:
    """Go round the candidates in a new order each time, so that drift favours none."""
    candidates = [(name, threads) for name in FACTORIES for threads in ("1", "2")]
    seconds = defaultdict(list)
    for _ in range(PROCESSES):
        for name, threads in random.sample(candidates, len(candidates)):
            env = {**os.environ, **NO_TELEMETRY, "CI": "true"}
            env |= dict.fromkeys(("PERFSUITE_THREADS", "OMP_NUM_THREADS"), threads)
            command = [sys.executable, "-c", PLAIN_TIMING, name, str(SECONDS)]
            said = subprocess.run(command, cwd=root, env=env, capture_output=True, check=True)
            seconds[f"python factory=embedders:{name} threads={threads}"].append(float(said.stdout))
    return seconds


def main(root: Path) -> bool:
    make_project(root)
    start = time.monotonic()
    (job,) = run_perfsuite(root, "rank", *sys.argv[1:])[1]["jobs"]
    raced = time.monotonic() - start
    plain = plain_timings(root)
    took = time.monotonic() - start - raced
    standings = {each["name"]: each["standing"] for each in job["candidates"]}
    ordered = sorted(plain, key=lambda name: statistics.median(plain[name]))
    for name in ordered:
        low, middle, high = (1e3 * f(plain[name]) for f in (min, statistics.median, max))
        print(f"{name}: {middle:.2f} ms ({low:.2f} to {high:.2f}), {standings[name]}")
    best = next(name for name in ordered if standings[name] != "wrong")
    print(f"The race took {raced:.0f} s, and the plain timings {took:.0f} s: {raced / took:.2f}")
    return standings[best] == "winner" and raced < took / 2


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder, "project")))
