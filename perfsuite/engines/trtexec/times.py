"""The figures of one timed run."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

from perfsuite.engines.trtexec import log as trtexec_log
from perfsuite.engines.trtexec.commands import Commands
from perfsuite.engines.trtexec.loaded import LoadedPlan
from perfsuite.engines.trtexec.objections import remarks
from perfsuite.errors import CaseError
from perfsuite.sdk import Context, Figures

# Our metrics, by their keys in the file of --exportTimes.
_TIMES = {
    "latency": "latencyMs",
    "compute_time": "computeMs",
    "h2d_time": "h2dMs",
    "d2h_time": "d2hMs",
}
_FIRST_TO_LEAVE_OUT_WARM_UP = (8, 5)


def take_times(plan: LoadedPlan, commands: Commands, context: Context) -> Figures:
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "times.json")
        text = plan.queries.timed(plan.feed(plan.inputs), [f"--exportTimes={file}"])
        queries = json.loads(file.read_bytes()) if file.exists() else []
    log, options = trtexec_log.parse(text), commands.options
    if commands.version < _FIRST_TO_LEAVE_OUT_WARM_UP:
        queries = [each for each in queries if each["startComputeMs"] >= options.warmup_time * 1000]
    if not queries or not log.metrics.get("throughput_qps"):
        raise CaseError("trtexec passed but gave no times. `show_log = true` shows its log.")
    for remark in remarks(log.warnings):
        context.emit("note", remark)
    wanted = [name for name in _TIMES if name not in options.traits().lacks]
    samples = {name: [query[_TIMES[name]] / 1000 for query in queries] for name in wanted}
    return samples | {"throughput": [log.metrics["throughput_qps"]]}
