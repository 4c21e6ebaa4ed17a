"""Waits for the CUDA work that a plain callable has started, whichever library started it."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from perfsuite.errors import CaseError

DRIVER = "libcuda.so.1"


def find_synchronize() -> Callable[[], None] | None:
    """None until this process uses CUDA. It never loads or starts CUDA itself."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    by_torch: Callable[[], None] | None = None
    if cuda is not None and cuda.is_initialized():
        by_torch = cuda.synchronize
    # Not CDLL's own test: each one leaves a class behind, which would look like a leak.
    if not _library(None).dlopen(DRIVER.encode(), os.RTLD_NOLOAD | os.RTLD_LAZY):
        return by_torch
    driver = _library(DRIVER)
    contexts = _active_contexts(driver)
    # A library may make a context of its own, as PyCUDA's `autoinit` does.
    current = ctypes.c_void_p()
    is_set = driver.cuCtxGetCurrent(ctypes.byref(current)) == 0 and current.value
    if is_set and current.value not in [each.value for each in contexts]:
        contexts.append(current)
    if not contexts or (by_torch and len(contexts) == 1):
        return by_torch

    def synchronize() -> None:
        for context in contexts:
            _check(driver.cuCtxPushCurrent_v2(context))
            status = driver.cuCtxSynchronize()
            _check(driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p())))
            _check(status)

    return synchronize


@cache
def _library(name: str | None) -> ctypes.CDLL:
    return ctypes.CDLL(name)


def _active_contexts(driver: Any) -> list[ctypes.c_void_p]:
    """The primary context of each device in use. All users of the CUDA runtime share it."""
    count, device, flags, active = (ctypes.c_int() for _ in range(4))
    if driver.cuDeviceGetCount(ctypes.byref(count)):
        return []  # the driver is loaded, but nothing has started it
    contexts = []
    for index in range(count.value):
        _check(driver.cuDeviceGet(ctypes.byref(device), index))
        _check(driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active)))
        if active.value:
            contexts.append(ctypes.c_void_p())
            _check(driver.cuDevicePrimaryCtxRetain(ctypes.byref(contexts[-1]), device))
    return contexts


def _check(status: int) -> None:
    if status:
        raise CaseError(f"CUDA error {status}, while waiting for the work that the call started")
