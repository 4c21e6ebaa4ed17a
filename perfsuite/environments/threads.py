"""The variables that tell libraries how many threads to start, unless the project tells them."""

import psutil

from perfsuite.base.variables import THREADS_VARIABLE
from perfsuite.host.machine import usable_cores

_OF_PYTHON = "PYTHON_CPU_COUNT"  # A worker has releases before 3.13 follow it too.
_OF_LIBRARIES = (
    THREADS_VARIABLE,
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "RAYON_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "POLARS_MAX_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "PJRT_NPROC",  # XLA's, and so JAX's
)


def with_threads(inherited: dict[str, str], threads: int | None) -> dict[str, str]:
    """Without `threads`, hold the libraries to the usable cores, where the machine has more."""
    if threads:
        return inherited | dict.fromkeys((_OF_PYTHON, *_OF_LIBRARIES), str(threads))
    if (cores := usable_cores()) >= (psutil.cpu_count() or 0):
        return inherited
    # Most libraries start no more threads than there are physical cores.
    count = min(cores, psutil.cpu_count(logical=False) or cores)
    names = set(_OF_LIBRARIES)
    if "OMP_NUM_THREADS" in inherited:  # These would take precedence over the user's choice.
        names -= {f"{each}_NUM_THREADS" for each in ("MKL", "OPENBLAS", "BLIS", "NUMEXPR")}
    return dict.fromkeys(sorted(names), str(count)) | {_OF_PYTHON: str(cores)} | inherited
