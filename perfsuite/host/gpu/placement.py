"""Which GPU an engine's workers get."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from perfsuite.base.variables import GPU_NAME_VARIABLE
from perfsuite.host.gpu.devices import VISIBILITY, Gpu, all_gpus, visible_gpus


@dataclass(frozen=True)
class Placement:
    gpu: Gpu
    variables: dict[str, str]


def place(vendor: str, index: int, variables: Mapping[str, str]) -> Placement | None:
    """Each xdist worker takes the next GPU. None where no GPU can be seen."""
    vendor = _vendor(vendor)
    gpus = visible_gpus(vendor, {**os.environ, **variables})
    if index >= len(gpus):
        return None
    if not index:
        worker = re.sub(r"\D", "", os.environ.get("PYTEST_XDIST_WORKER", ""))
        gpus = [gpus[int(worker or 0) % len(gpus)]]
    # By UUID, because CUDA and NVML number devices differently.
    shown = {VISIBILITY[vendor]: ",".join(gpu.selector for gpu in gpus)}
    return Placement(gpus[index], shown | {GPU_NAME_VARIABLE: gpus[index].name})


def why_unseen(vendor: str) -> str:
    reason = all_gpus(_vendor(vendor))
    return reason if isinstance(reason, str) else "the visible device is not a whole GPU"


def _vendor(wanted: str) -> str:
    if wanted != "any":
        return wanted
    return next((each for each in VISIBILITY if not isinstance(all_gpus(each), str)), "nvidia")
