"""Loads the CUDA libraries of NVIDIA's wheels, which a provider finds only once they are loaded."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

# Each with its wheel's folder under CUDA 12, and after those that it needs.
_LIBRARIES = {
    "cudart": "cuda_runtime",
    "nvrtc": "cuda_nvrtc",
    "cublasLt": "cublas",
    "cublas": "cublas",
    "curand": "curand",
    "cufft": "cufft",
}
_ONE_FOLDER_FROM = 13


def cuda_major(ort: Any) -> int:
    return int((getattr(ort, "cuda_version", "") or "12").partition(".")[0])


def preload(ort: Any) -> None:
    """onnxruntime's own preload_dlls looks only beside itself, and so misses under `requires`."""
    major = cuda_major(ort)
    shared = f"cu{major}" if major >= _ONE_FOLDER_FROM else None
    folders = {name: shared or own for name, own in _LIBRARIES.items()} | {"cudnn": "cudnn"}
    for name, folder in folders.items():
        pattern = f"nvidia/{folder}/lib/lib{name}.so.*"
        if found := next((file for root in sys.path for file in Path(root).glob(pattern)), None):
            with suppress(OSError):  # the provider says which of them it needs
                ctypes.CDLL(str(found))
    if hasattr(ort, "preload_dlls"):  # for the system's
        ort.preload_dlls()
