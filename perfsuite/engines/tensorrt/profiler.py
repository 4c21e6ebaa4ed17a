"""TensorRT's layer times, from its API or from trtexec's exported profile."""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from perfsuite.sdk import Call, Node, Profiler


class LayerProfiler(Profiler):
    def __init__(self, trt: Any, loaded: Mapping[str, Any]) -> None:
        super().__init__()
        add = self.add

        class Listener(trt.IProfiler):
            def __init__(self, stage: str) -> None:
                trt.IProfiler.__init__(self)
                self._stage = stage

            def report_layer_time(self, layer_name: str, ms: float) -> None:
                add(Node(self._stage, layer_name, "layer"), ms / 1000)

        self._listeners = {stage: Listener(stage) for stage in loaded}
        for stage, part in loaded.items():
            part.uses_graph = False  # a graph's launch reports no layers
            part.context.profiler = self._listeners[stage]


class TrtexecProfiler(Profiler):
    def __init__(self, run_with: Callable[[list[str]], object]) -> None:
        super().__init__()
        self._run_with = run_with

    def profile(self, call: Call) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "profile.json")
            self._run_with([f"--exportProfile={file}"])
            layers = json.loads(file.read_bytes())
        for layer in layers:
            if "name" in layer:  # the first entry is the count of queries
                seconds = layer.get("medianMs", layer["averageMs"]) / 1000
                self.add(Node("", layer["name"], "layer"), seconds)
