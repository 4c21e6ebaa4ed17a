"""Whether a stored metric is judged. A file may come from another tool, or an earlier release."""

from typing import Literal

from perfsuite.base.units import BASE_UNITS
from perfsuite.results.names import STAGE_PREFIX

Gate = Literal["default", "request", "never"]

# For files from before a metric said so itself. No metric is ever added here.
_UNSAID: dict[str, Gate] = {
    **dict.fromkeys(["gflops", "max_abs_error", "psnr", "ssim"], "never"),
    **dict.fromkeys(["load_time", "first_call", "peak_rss_load", "peak_rss_first_call"], "request"),
    **dict.fromkeys(["gpu_memory_first_call", "gpu_memory_before", "device_time"], "request"),
    **dict.fromkeys(["energy", "h2d_time", "d2h_time"], "request"),
    **dict.fromkeys(["allocator_buffer", "work_buffer"], "request"),
}


def stored_gate(name: str, unit: str, said: Gate | None) -> Gate | None:
    """`unit` is the base unit, where it has one. None for a metric whose meaning is not known."""
    known = said or _UNSAID.get(name)
    if said or known == "never":
        return known
    if unit not in BASE_UNITS:
        return None
    return known or ("request" if name.startswith(STAGE_PREFIX) else "default")
