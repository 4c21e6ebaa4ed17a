"""Which GPU an engine's workers get."""

import os
import re
from dataclasses import dataclass

from perfsuite.base.variables import GPU_NAME_VARIABLE
from perfsuite.host.gpu.devices import VISIBILITY, Gpu, all_gpus, visible_gpus
from perfsuite.matrix.case import Part


@dataclass(frozen=True)
class Placement:
    gpu: Gpu
    variables: dict[str, str]


def place(engine: Part, side_variables: dict[str, str]) -> Placement | None:
    """Each xdist worker takes the next GPU. None for the CPU, or where no GPU can be seen."""
    vendor, index = engine.traits.gpu, engine.traits.gpu_index
    if vendor is None:
        return None
    if vendor == "nvidia" and isinstance(all_gpus(vendor), str) and engine.kind == "torch":
        vendor = "amd"  # torch's ROCm builds call their device cuda too
    gpus = visible_gpus(vendor, {**os.environ, **engine.options.get("env", {}), **side_variables})
    if index >= len(gpus):
        return None
    if not index:
        worker = re.sub(r"\D", "", os.environ.get("PYTEST_XDIST_WORKER", ""))
        gpus = [gpus[int(worker or 0) % len(gpus)]]
    # By UUID, because CUDA and NVML number devices differently.
    shown = {VISIBILITY[vendor]: ",".join(gpu.selector for gpu in gpus)}
    return Placement(gpus[index], shown | {GPU_NAME_VARIABLE: gpus[index].name})
