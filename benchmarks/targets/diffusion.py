"""What perfsuite's stand-ins add to a plain diffusers call on torch. Exits 1 over 2%.

Tiny pipelines are the worst case, as their models do the least work for each call.
"""

import math
import random
import statistics
import time

import diffusers
import torch
from common import mean_and_margin

from perfsuite.base.locations import cache_dir
from perfsuite.job import Job
from perfsuite.matrix.kinds import define
from perfsuite.workloads.diffusion.options import PROMPTS

FAMILIES = ("sd15", "sdxl", "sd3", "flux-dev", "sana", "upscaler")
LOADS = 5  # each has a memory layout, and so a speed, of its own
PAIRS = 16


def ratio(family: str) -> float:
    spec = {
        "root": ".",
        "cache_dir": str(cache_dir()),
        "probes": [],
        "profiling": False,
        "trees": [],
    }
    tables = {"workload": {"kind": "diffusion", "family": family}, "engine": {"kind": "torch"}}
    for role, table in tables.items():
        part = define(f"{role}s", role, table).part([role], {})
        spec[role] = {"target": part.target, "options": part.options}
    job = Job(spec, lambda *_: None)
    prepared = job.prepare()
    job.load(prepared)
    ours = job.call
    stock = diffusers.DiffusionPipeline.from_pretrained(prepared["workload"]["folder"])
    stock.set_progress_bar_config(disable=True)
    arguments = job._workload._generation._fixed

    def plain() -> object:
        return stock(PROMPTS[0], generator=torch.Generator().manual_seed(0), **arguments)

    logs = []
    for _ in range(PAIRS):
        seconds = {}
        for call in random.sample([ours, plain], 2):
            start = time.perf_counter()
            call()
            seconds[call] = time.perf_counter() - start
        logs.append(math.log(seconds[ours] / seconds[plain]))
    return math.exp(statistics.median(logs))


def main() -> int:
    torch.set_num_threads(1)
    worst = 0.0
    for family in FAMILIES:
        ratios = [ratio(family) for _ in range(LOADS)]
        print(f"{family:10} ours / plain = {mean_and_margin(ratios)}", flush=True)
        worst = max(worst, statistics.fmean(ratios))
    return int(worst > 1.02)


if __name__ == "__main__":
    raise SystemExit(main())
