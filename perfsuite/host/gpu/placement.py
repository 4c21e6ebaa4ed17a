"""Which GPUs an engine's workers get."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from perfsuite.base.variables import GPU_NAME_VARIABLE
from perfsuite.errors import EngineUnavailableError
from perfsuite.host.gpu.devices import VISIBILITY, Gpu, SeveralGpus, all_gpus, visible_gpus
from perfsuite.sdk.options import Traits

_NO_GPUS = dict.fromkeys(VISIBILITY.values(), "-1")


@dataclass(frozen=True)
class Placement:
    gpus: Sequence[Gpu]
    variables: dict[str, str] = field(default_factory=dict)
    is_certain: bool = True  # Otherwise the case may turn out to use none of them.

    @property
    def gpu(self) -> Gpu:
        return SeveralGpus(self.gpus) if len(self.gpus) > 1 else self.gpus[0]


def place(traits: Traits, variables: Mapping[str, str]) -> Placement | None:
    """Each xdist worker takes the next GPUs. None on the CPU, or where no GPU can be seen."""
    if not (traits.gpu or traits.may_use_gpu):
        return None
    vendor, index, count = _vendor(traits.gpu or "any"), traits.gpu_index, traits.gpu_count
    gpus = visible_gpus(vendor, {**os.environ, **variables})
    if index >= len(gpus):
        return None
    if not traits.gpu:
        return Placement(gpus, is_certain=False)
    if not index:
        worker = int(re.sub(r"\D", "", os.environ.get("PYTEST_XDIST_WORKER", "")) or 0)
        first = worker % max(1, len(gpus) // count) * count
        gpus = gpus[first : first + count]
    # vLLM takes only numbers here. In this order, CUDA's are those of NVML.
    shown = {VISIBILITY[vendor]: ",".join(gpu.selector for gpu in gpus)}
    shown |= {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", GPU_NAME_VARIABLE: gpus[index].name}
    return Placement(gpus[index : index + count], shown)


def variables_for(traits: Traits, placement: Placement | None) -> dict[str, str]:
    if placement and placement.is_certain and len(placement.gpus) < traits.gpu_count:
        raise EngineUnavailableError(
            f"it needs {traits.gpu_count} GPUs, and has {len(placement.gpus)} here"
        )
    return _NO_GPUS if traits.hides_gpus else placement.variables if placement else {}


def why_unseen(vendor: str) -> str:
    reason = all_gpus(_vendor(vendor))
    return reason if isinstance(reason, str) else "the visible device is not a whole GPU"


def _vendor(wanted: str) -> str:
    if wanted != "any":
        return wanted
    return next((each for each in VISIBILITY if not isinstance(all_gpus(each), str)), "nvidia")
