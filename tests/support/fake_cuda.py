"""Stands in for cuda.bindings.runtime. Its device memory is host memory, and it is strict."""

import ctypes
import enum
import itertools
import os
import time
from types import SimpleNamespace

Status = enum.IntEnum("Status", ["cudaSuccess", "cudaErrorMemoryAllocation"], start=0)
OK = Status.cudaSuccess
cudaMemcpyKind = SimpleNamespace(cudaMemcpyDefault=4)
cudaStreamCaptureMode = SimpleNamespace(cudaStreamCaptureModeThreadLocal=1)

memory = {}  # by address
handles = {}
queue = []  # work runs only when something waits for it, so a missing wait reads stale data
launches = []
captured = None
_numbers = itertools.count(1)


def reset():
    global captured
    captured = None
    for state in (memory, handles, queue, launches):
        state.clear()


def submit(stream, work):
    assert handles.get(stream) == "stream", "not a live stream"
    (queue if captured is None else captured).append(work)


def _new(value):
    handles[number := next(_numbers)] = value
    return OK, number


def _destroy(handle):
    del handles[handle]
    return (OK,)


cudaStreamDestroy = cudaEventDestroy = cudaGraphDestroy = cudaGraphExecDestroy = _destroy


def cudaGetDeviceCount():
    return OK, 1


def cudaGetDeviceProperties(device):
    name, major = os.environ.get("FAKE_GPU", "Fake"), int(os.environ.get("FAKE_SM", 9))
    return OK, SimpleNamespace(name=name.encode(), major=major, minor=0)


def cudaStreamCreate():
    return _new("stream")


def cudaEventCreate():
    return _new(None)


def cudaMalloc(size):
    assert captured is None, "an allocation inside a capture"
    if size > int(os.environ.get("FAKE_GPU_BYTES", 2**30)):
        return Status.cudaErrorMemoryAllocation, None
    block = ctypes.create_string_buffer(b"\xff" * (size + 256))  # NaN until it is written
    address = -(-ctypes.addressof(block) // 256) * 256
    memory[address] = block, size
    return OK, address


def cudaFree(address):
    assert not queue, "memory freed while work is pending"
    del memory[address]
    return (OK,)


def cudaMemcpyAsync(target, source, size, kind, stream):
    (device,) = {target, source} & set(memory)
    assert size <= memory[device][1], "a copy past the end of a buffer"
    submit(stream, lambda: ctypes.memmove(target, source, size))
    return (OK,)


def cudaStreamSynchronize(stream):
    assert captured is None, "a wait inside a capture"
    while queue:
        queue.pop(0)()
    return (OK,)


cudaEventSynchronize = cudaStreamSynchronize


def cudaStreamBeginCapture(stream, mode):
    global captured
    assert stream, "the default stream cannot be captured"
    captured = []
    return (OK,)


def cudaStreamEndCapture(stream):
    global captured
    graph, captured = captured, None
    return _new(graph)


def cudaGraphInstantiate(graph, flags):
    return _new(tuple(handles[graph]))


def cudaGraphLaunch(ready, stream):
    assert isinstance(handles[ready], tuple), "a graph that was not instantiated"
    launches.append(ready)
    for work in handles[ready]:
        submit(stream, work)
    return (OK,)


def cudaEventRecord(event, stream):
    submit(stream, lambda: handles.update({event: time.perf_counter()}))
    return (OK,)


def cudaEventElapsedTime(start, end):
    return OK, 1000 * (handles[end] - handles[start])
