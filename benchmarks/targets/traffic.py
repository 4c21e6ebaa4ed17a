"""Datasets, cycles, load and quality: planted faults, false alarms, LoadGen, int8 and scale.

    traffic.py faults|unchanged|loadgen|quality|scale

Run it on an otherwise idle machine.
"""

import argparse
import contextlib
import json
import queue
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

from common import commit_all, run_perfsuite, save_convolutions
from traffic_models import nearly_full, stalling

from perfsuite.results.records import nearest_rank
from perfsuite.worker.probes.memory import high_water_mark

HERE = Path(__file__).parent
SENTENCES = (HERE / "sentences.txt").read_text().splitlines()
TOP = """
[defaults]
threads = 1
threshold = "10%"
[engines]
plain.kind = "python"
ort.kind = "onnxruntime"
"""
FAULTY = ("compare", "HEAD", "--head-env", "FAULTY=1")
RANKS = (50, 90, 99)
RATE, CALLERS, SECONDS, RUNS = 160, 8, 8, 5
QUEUES = {each.__name__: each for each in (stalling, nearly_full)}


def case(name: str, factory: str, workload: str = "", block: str = "") -> str:
    return (
        f'[workloads.{name}]\nkind = "python"\nfactory = "traffic_models:{factory}"\n{workload}\n'
        f'[[matrix]]\nworkload = "{name}"\nengine = "plain"\n{block}\n'
    )


def net(block: str, name: str = "net", keys: str = 'path = "net.onnx"') -> str:
    return (
        f'[workloads.{name}]\nkind = "onnx"\n{keys}\n'
        f'[[matrix]]\nworkload = "{name}"\nengine = "ort"\n{block}\n'
    )


def save_lines(path: Path, values: list) -> None:
    path.write_text("".join(json.dumps(each) + "\n" for each in values))


def make_project(root: Path) -> None:
    from huggingface_hub import hf_hub_download

    root.mkdir()
    shutil.copy(HERE / "traffic_models.py", root)
    files = {"fp32.onnx": "onnx/model.onnx", "int8.onnx": "onnx/model_quantized.onnx"}
    for name, file in (files | {"t.json": "tokenizer.json"}).items():
        (root / name).symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", file))
    save_convolutions(root / "net.onnx", layers=2, side=48)
    save_lines(root / "fifty.jsonl", SENTENCES[:50])
    save_lines(root / "all.jsonl", SENTENCES)


def faults(root: Path) -> None:
    fifty, tail = 'dataset = "fifty.jsonl"', 'gate = ["latency", "latency_p99"]'
    new_keys = {
        "lock": ("", "load = { concurrency = 2 }"),
        "cache": (fifty, ""),
        "wrong": (fifty, ""),
        "shape": ("cycle = { words = [8, 16, 32] }", ""),
        "stall": ("", tail),
    }
    tables = [case(f"{name}_keys", name, *keys) for name, keys in new_keys.items()]
    tables += [case(name, name) for name in new_keys if name != "stall"]
    commit_all(root, TOP + "".join(tables))
    run_perfsuite(root, *FAULTY)


def unchanged(root: Path) -> None:
    seen: Counter[str] = Counter()
    times = 'compare_time = "30s"\nmin_samples = 4'
    for load in ["concurrency = 2", 'rate = "400/s"'] * 10:
        commit_all(root, TOP + net(f"load = {{ {load} }}\n{times}"))
        code, found = run_perfsuite(root, "compare", "HEAD", "--gate", "latency_p99")
        (only,) = found["cases"]
        seen.update([f"exit {code}", only["verdict"]])
        seen.update(f"{name} {each['verdict']}" for name, each in only["metrics"].items())
    print(dict(seen))


def loadgen(root: Path) -> None:
    """Each run has other arrivals. The tools draw theirs in different ways from the same seed."""
    for name in QUEUES:
        block = f'load = {{ rate = "{RATE}/s", concurrency = {CALLERS} }}\nlaunches = 1\n'
        block += f'min_samples = {4 * SECONDS}\nmax_warmup = "1ms"\ngate = "latency"'
        figures: dict[str, list[list[float]]] = defaultdict(list)
        for seed in range(RUNS):
            figures["LoadGen"].append(by_loadgen(root, QUEUES[name](), seed))
            commit_all(root, TOP + case("queue", name, f"seed = {seed}", block))
            (alone,) = run_perfsuite(root, "run")[1]["cases"]
            figures["run"] += percentiles(alone)
        (both,) = run_perfsuite(root, "compare", "HEAD", "--time-budget", f"{8 * SECONDS}s")[1][
            "cases"
        ]
        figures |= {side: percentiles(both[side]) for side in ("base", "head")}
        for tool, runs in figures.items():
            for rank, seconds in zip(RANKS, zip(*runs, strict=True), strict=True):
                low, middle, high = (f(seconds) * 1e3 for f in (min, statistics.median, max))
                spread = f"{low:.2f} to {high:.2f} in {len(seconds)} runs"
                print(f"{name}, {tool}, p{rank}: {middle:.2f} ms ({spread})")


def percentiles(result: dict) -> list[list[float]]:
    launches = map(sorted, result["metrics"]["latency"]["samples"])
    return [[nearest_rank(seconds, rank) for rank in RANKS] for seconds in launches]


def by_loadgen(root: Path, call: Callable[[], object], seed: int) -> list[float]:
    """Its Server scenario, on as many threads as perfsuite may start."""
    import mlperf_loadgen as lg

    waiting: queue.SimpleQueue = queue.SimpleQueue()

    def serve() -> None:
        while query := waiting.get():
            call()
            lg.QuerySamplesComplete([lg.QuerySampleResponse(query, 0, 0)])

    for _ in range(CALLERS):
        threading.Thread(target=serve).start()
    settings = lg.TestSettings()
    settings.scenario, settings.mode = lg.TestScenario.Server, lg.TestMode.PerformanceOnly
    settings.server_target_qps, settings.schedule_rng_seed = RATE, seed
    settings.min_duration_ms, settings.min_query_count = SECONDS * 1000, RATE * SECONDS
    system = lg.ConstructSUT(lambda queries: [waiting.put(q.id) for q in queries], lambda: None)
    samples = lg.ConstructQSL(1, 1, lambda _: None, lambda _: None)
    with contextlib.chdir(root.parent):  # for its logs
        lg.StartTest(system, samples, settings)
    for _ in range(CALLERS):
        waiting.put(None)
    lg.DestroyQSL(samples)
    lg.DestroySUT(system)
    text = (root.parent / "mlperf_log_summary.txt").read_text()
    return [
        int(re.search(rf"{n}\.00 percentile latency \(ns\) *: (\d+)", text)[1]) / 1e9 for n in RANKS
    ]


def quality(root: Path) -> None:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(root / "t.json"))
    tokenizer.no_padding()
    encodings = map(tokenizer.encode, SENTENCES)
    save_lines(
        root / "ids.jsonl",
        [
            {"input_ids": e.ids, "attention_mask": e.attention_mask, "token_type_ids": e.type_ids}
            for e in encodings
        ],
    )
    dataset, block = 'dataset = "all.jsonl"', 'tolerance.cosine = 0.97\ngate = "latency"'
    matrix = TOP + case("elementwise", "int8", dataset) + case("embeddings", "int8", dataset, block)
    matrix += case("noise", "int8", f"{dataset}\nparams.noise = true", block)
    matrix += net(block, "tokens", 'path = "fp32.onnx"\ndataset = "ids.jsonl"')
    commit_all(root, matrix)
    (root / "perfsuite.toml").write_text(matrix.replace("fp32.onnx", "int8.onnx"))
    run_perfsuite(root, *FAULTY)


def scale(root: Path) -> None:
    commit_all(root, TOP + case("checksum", "checksum", 'dataset = "d.jsonl"', 'min_time = "10ms"'))
    for lines in (10_000, 100_000):
        save_lines(root / "d.jsonl", [f"{n} {' '.join(SENTENCES[:30])}" for n in range(lines)])
        for command in ("run", "check"):
            start, words = time.monotonic(), [sys.executable, "-m", "perfsuite", command]
            with subprocess.Popen(
                [*words, "--json", "../o.json"], cwd=root, stdout=subprocess.DEVNULL
            ) as process:
                parent = 0
                while process.poll() is None:
                    parent = max(parent, high_water_mark(process.pid) or 0)
                    time.sleep(0.05)
            metrics = json.loads((root.parent / "o.json").read_text())["cases"][0]["metrics"]
            worker = metrics["peak_rss"]["summary"]["max"] if command == "run" else 0
            print(
                f"{command}, {lines} lines: exit {process.returncode} after "
                f"{time.monotonic() - start:.1f} s; worker {worker / 2**20:.0f} MiB, "
                f"parent {parent / 2**20:.0f} MiB"
            )


if __name__ == "__main__":
    trials = {each.__name__: each for each in (faults, unchanged, loadgen, quality, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="+", choices=trials)
    for trial in parser.parse_args().trials:
        with tempfile.TemporaryDirectory() as folder:
            make_project(Path(folder, "project"))
            trials[trial](Path(folder, "project"))
