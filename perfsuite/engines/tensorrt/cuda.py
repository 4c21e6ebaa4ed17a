"""The CUDA runtime, with every status checked and everything that it hands out given back."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.sdk import import_library

_FIRST_WITH_TF32 = 8  # Ampere


class Cuda:
    def __init__(self) -> None:
        self._runtime = import_library("cuda.bindings.runtime", extra="tensorrt")
        # First, because TensorRT can crash where there is no driver.
        try:
            count = self._call("cudaGetDeviceCount")
        except (CaseError, RuntimeError) as error:
            raise EngineUnavailableError(f"CUDA finds no GPU: {error}") from None
        if not count:
            raise EngineUnavailableError("CUDA finds no GPU")
        self._cleanup = ExitStack()
        self._allocations: set[int] = set()
        # Not the default stream, which cannot be captured. It does wait for that one, torch's.
        self.stream = self._owned("cudaStreamDestroy", self._call("cudaStreamCreate"))
        self._events = [
            self._owned("cudaEventDestroy", self._call("cudaEventCreate")) for _ in "ab"
        ]

    def device_name(self) -> str:
        facts = self._call("cudaGetDeviceProperties", 0)
        return f"{facts.name.decode().rstrip(chr(0))} sm_{facts.major}{facts.minor}"

    def has_tf32(self) -> bool:
        return bool(self._call("cudaGetDeviceProperties", 0).major >= _FIRST_WITH_TF32)

    def allocate(self, size: int) -> int:
        """Aligned to 256 bytes, as TensorRT needs."""
        address = int(self._call("cudaMalloc", max(size, 1)))
        self._allocations.add(address)
        return address

    def free(self, address: int) -> None:
        self._allocations.remove(address)
        self._call("cudaFree", address)

    def copy(self, target: int, source: int, size: int) -> None:
        """Either may be on the host or on the device."""
        kind = self._runtime.cudaMemcpyKind.cudaMemcpyDefault
        self._call("cudaMemcpyAsync", target, source, size, kind, self.stream)

    def synchronize(self) -> None:
        self._call("cudaStreamSynchronize", self.stream)

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """A function that replays what `enqueue` puts on the stream."""
        mode = self._runtime.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        self._call("cudaStreamBeginCapture", self.stream, mode)
        try:
            enqueue()
        finally:
            graph = self._owned("cudaGraphDestroy", self._call("cudaStreamEndCapture", self.stream))
        ready = self._owned("cudaGraphExecDestroy", self._call("cudaGraphInstantiate", graph, 0))
        return lambda: self._call("cudaGraphLaunch", ready, self.stream)

    def time(self, call: Callable[[], object]) -> float:
        """Seconds, by the device's own clock."""
        start, end = self._events
        self._call("cudaEventRecord", start, self.stream)
        call()
        self._call("cudaEventRecord", end, self.stream)
        self._call("cudaEventSynchronize", end)
        return float(self._call("cudaEventElapsedTime", start, end)) / 1000

    def close(self) -> None:
        self._cleanup.close()
        for address in list(self._allocations):
            self.free(address)

    def _owned(self, destroy: str, handle: Any) -> Any:
        self._cleanup.callback(self._call, destroy, handle)
        return handle

    def _call(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self._runtime, name)(*arguments)
        if int(status):
            hint = " (out of memory)" if status.name == "cudaErrorMemoryAllocation" else ""
            raise CaseError(f"{name} returned {status.name}{hint}")
        return results[0] if results else None


def require(result: Any, what: str) -> Any:
    """TensorRT reports failure by returning False or None, and logs the cause."""
    if result is None or result is False:
        raise RuntimeError(f"TensorRT could not {what}")
    return result
