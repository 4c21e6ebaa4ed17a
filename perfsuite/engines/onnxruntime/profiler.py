"""onnxruntime's profiler, which records from a session's start and is read once, at the end."""

import json
import shutil
from bisect import bisect_right
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfsuite.sdk import Node, Profiler
from perfsuite.sdk.profiler import spell_shapes

_SUFFIX = "_kernel_time"


class SessionProfiler(Profiler):
    def __init__(self, sessions: Mapping[str, Any]) -> None:
        super().__init__()
        self._sessions = sessions

    def save_traces(self, folder: Path) -> None:
        for stage, session in self._sessions.items():
            trace = Path(shutil.move(session.end_profiling(), folder / f"{stage}.json"))
            events = json.loads(trace.read_bytes())
            runs = sorted(event["ts"] for event in events if event["name"] == "model_run")
            for event in events:
                if event.get("cat") == "Node" and event["name"].endswith(_SUFFIX):
                    # Every call runs a session equally often.
                    call = (bisect_right(runs, event["ts"]) - 1) * len(self._calls) // len(runs)
                    self.add(_node(stage, event), event["dur"] / 1e6, call=call)


def _node(stage: str, event: Mapping[str, Any]) -> Node:
    facts = event["args"]
    shapes = (shape for tensor in facts.get("input_type_shape", ()) for shape in tensor.values())
    return Node(stage, event["name"].removesuffix(_SUFFIX), facts["op_name"], spell_shapes(shapes))
