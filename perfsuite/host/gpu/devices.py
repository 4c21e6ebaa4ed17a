"""NVML and amdsmi behind one interface. A reading that a device lacks is None."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Protocol, TypeVar

Number = TypeVar("Number", int, float)

# Idle and application clocks are reasons too, but not throttling.
_THROTTLING = {0x4: "power cap", 0x8: "slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


class Gpu(Protocol):
    uuid: str
    name: str
    driver: str
    selector: str  # how the vendor's visibility variable names it

    def used_memory(self) -> int | None: ...
    def total_memory(self) -> int | None: ...
    def processes(self) -> dict[int, int | None]: ...
    def energy(self) -> float | None: ...
    def throttling(self) -> set[str]: ...


class NvidiaGpu:
    def __init__(self, nvml: Any, index: int) -> None:
        self._nvml = nvml
        self._handle = nvml.nvmlDeviceGetHandleByIndex(index)
        self.uuid, self.selector = nvml.nvmlDeviceGetUUID(self._handle), str(index)
        self.name = nvml.nvmlDeviceGetName(self._handle)
        self.driver = nvml.nvmlSystemGetDriverVersion()
        # Under MIG, only a privileged process may read the whole device's memory and processes.
        self._partition = self._only_partition() or self._handle

    def used_memory(self) -> int | None:
        memory = self._read(self._nvml.nvmlDeviceGetMemoryInfo, self._partition)
        return None if memory is None else int(memory.used)

    def total_memory(self) -> int | None:
        memory = self._read(self._nvml.nvmlDeviceGetMemoryInfo, self._partition)
        return None if memory is None else int(memory.total)

    def processes(self) -> dict[int, int | None]:
        running = self._read(self._nvml.nvmlDeviceGetComputeRunningProcesses, self._partition)
        return {process.pid: process.usedGpuMemory for process in running or ()}

    def energy(self) -> float | None:
        millijoules = self._read(self._nvml.nvmlDeviceGetTotalEnergyConsumption, self._handle)
        return None if millijoules is None else millijoules / 1000

    def throttling(self) -> set[str]:
        bits = self._read(self._nvml.nvmlDeviceGetCurrentClocksEventReasons, self._handle) or 0
        return {reason for bit, reason in _THROTTLING.items() if bits & bit}

    def _only_partition(self) -> Any:
        """The MIG instance, where just one is visible, as in a container."""
        nvml, device = self._nvml, self._handle
        slots = range(self._read(nvml.nvmlDeviceGetMaxMigDeviceCount, device) or 0)
        found = [self._read(nvml.nvmlDeviceGetMigDeviceHandleByIndex, device, n) for n in slots]
        visible = [handle for handle in found if handle is not None]
        return visible[0] if len(visible) == 1 else None

    def _read(self, query: Callable[..., Any], *arguments: object) -> Any:
        try:
            return query(*arguments)
        except self._nvml.NVMLError:
            return None


class AmdGpu:
    def __init__(self, smi: Any, handle: Any, index: int) -> None:
        self._smi = smi
        self._handle = handle
        self.selector = str(index)
        # HIP's order need not be amdsmi's. Only releases from ROCm 6.4 on tell it.
        with contextlib.suppress(AttributeError, smi.AmdSmiException):
            self.selector = str(smi.amdsmi_get_gpu_enumeration_info(handle)["hip_id"])
        self.uuid = smi.amdsmi_get_gpu_device_uuid(handle)
        self.name = smi.amdsmi_get_gpu_asic_info(handle)["market_name"]
        self.driver = smi.amdsmi_get_gpu_driver_info(handle)["driver_version"]

    def used_memory(self) -> int | None:
        return self._memory(self._smi.amdsmi_get_gpu_memory_usage)

    def total_memory(self) -> int | None:
        return self._memory(self._smi.amdsmi_get_gpu_memory_total)

    def _memory(self, query: Callable[..., Any]) -> int | None:
        try:
            return int(query(self._handle, self._smi.AmdSmiMemoryType.VRAM))
        except self._smi.AmdSmiException:
            return None

    def processes(self) -> dict[int, int | None]:
        try:
            running = self._smi.amdsmi_get_gpu_process_list(self._handle)
        except self._smi.AmdSmiException:
            return {}
        return {process["pid"]: process["memory_usage"]["vram_mem"] for process in running}

    def energy(self) -> float | None:
        return None

    def throttling(self) -> set[str]:
        return set()


class SeveralGpus:
    """Reads a case's GPUs as one."""

    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._gpus, self.driver = gpus, gpus[0].driver
        self.uuid = ",".join(each.uuid for each in gpus)
        self.selector = ",".join(each.selector for each in gpus)
        self.name = ", ".join(each.name for each in gpus)

    def used_memory(self) -> int | None:
        return _sum(each.used_memory() for each in self._gpus)

    def total_memory(self) -> int | None:
        return _sum(each.total_memory() for each in self._gpus)

    def processes(self) -> dict[int, int | None]:
        running = [each.processes() for each in self._gpus]
        return {pid: sum(e.get(pid) or 0 for e in running) for each in running for pid in each}

    def energy(self) -> float | None:
        return _sum(each.energy() for each in self._gpus)

    def throttling(self) -> set[str]:
        return {reason for each in self._gpus for reason in each.throttling()}


def _sum(readings: Iterable[Number | None]) -> Number | None:
    known = list(readings)
    return None if None in known else sum(each for each in known if each)


VISIBILITY = {"nvidia": "CUDA_VISIBLE_DEVICES", "amd": "HIP_VISIBLE_DEVICES"}


@cache
def all_gpus(vendor: str) -> list[Gpu] | str:
    """In the order of nvidia-smi or amd-smi, or else a line on why they cannot be seen."""
    try:
        if vendor == "nvidia":
            import pynvml

            pynvml.nvmlInit()
            return [NvidiaGpu(pynvml, index) for index in range(pynvml.nvmlDeviceGetCount())]
        import amdsmi

        amdsmi.amdsmi_init()
        handles = amdsmi.amdsmi_get_processor_handles()
        return [AmdGpu(amdsmi, handle, index) for index, handle in enumerate(handles)]
    except Exception as error:  # without ROCm, even importing amdsmi raises KeyError
        monitor = "NVML" if vendor == "nvidia" else "amdsmi"
        return f"{monitor} sees no GPU: {' '.join(str(error).split())}"


def visible_gpus(vendor: str, variables: Mapping[str, str]) -> list[Gpu]:
    """Empty if they cannot be monitored, or if the variable names what we do not know, as MIG."""
    gpus = all_gpus(vendor)
    if isinstance(gpus, str):
        return []
    if (listed := variables.get(VISIBILITY[vendor])) is None:
        return gpus
    chosen = [
        next((gpu for gpu in gpus if word == gpu.selector or _abbreviates(word, gpu)), None)
        for word in map(str.strip, listed.split(","))
    ]
    return [] if None in chosen else list(filter(None, chosen))


def _abbreviates(word: str, gpu: Gpu) -> bool:
    return word.startswith("GPU-") and gpu.uuid.startswith(word)
