"""GPU measurement through a stand-in for NVML, with real workers that use the CPU."""

import dataclasses
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
from support import trtexec
from support.models import save_matmul
from support.project import naps

from perfsuite.base.log import listening
from perfsuite.comparing.deciding.outcome import outcome_of
from perfsuite.comparing.deciding.pair import CasePair
from perfsuite.comparing.deciding.scheduler import Scheduler
from perfsuite.environments.side import SideSetup
from perfsuite.host.gpu.devices import all_gpus
from perfsuite.host.gpu.placement import place
from perfsuite.host.host import Host
from perfsuite.matrix.load import load_matrix
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launcher import WorkerLauncher, measure
from perfsuite.sdk import Traits
from perfsuite.verdict.judge import ErrorBudget

MIB = 2**20


class Nvml:
    """Two GPUs of 100 W. Each worker takes as many MiB as its variable says."""

    NVMLError = OSError
    in_container = False
    strangers = ()
    reasons = 0x1  # idle
    partitions = 0  # the MIG instances that are visible
    are_children_on_it = False  # and not the workers themselves

    def nvmlInit(self): ...

    nvmlDeviceGetCount = staticmethod(lambda: 2)
    nvmlDeviceGetHandleByIndex = staticmethod(lambda index: index)
    nvmlDeviceGetUUID = staticmethod(lambda handle: f"GPU-{'ab'[handle] * 4}")
    nvmlDeviceGetName = staticmethod(lambda handle: "Stand-in")
    nvmlSystemGetDriverVersion = staticmethod(lambda: "1.0")
    nvmlDeviceGetTotalEnergyConsumption = staticmethod(lambda handle: time.monotonic() * 1e5)

    def nvmlDeviceGetCurrentClocksEventReasons(self, handle):
        return self.reasons

    def nvmlDeviceGetMaxMigDeviceCount(self, handle):
        return 7 if self.partitions else 0

    def nvmlDeviceGetMigDeviceHandleByIndex(self, handle, index):
        if index >= self.partitions:
            raise OSError("Not Found")
        return f"MIG-{index}"

    def _require_permission(self, handle):
        if self.partitions and isinstance(handle, int):
            raise OSError("Insufficient Permissions")

    def nvmlDeviceGetMemoryInfo(self, handle):
        self._require_permission(handle)
        return SimpleNamespace(used=500 * MIB + sum(self._workers().values()))

    def nvmlDeviceGetComputeRunningProcesses(self, handle):
        self._require_permission(handle)
        running = self._workers() | dict.fromkeys(self.strangers, MIB)
        offset = 10**7 * self.in_container
        return [SimpleNamespace(pid=pid + offset, usedGpuMemory=n) for pid, n in running.items()]

    def _workers(self):
        sizes = {}
        for child in psutil.Process().children(recursive=self.are_children_on_it):
            try:
                is_timing = "--exportTimes" in " ".join(child.cmdline())
                is_on_it = is_timing or not self.are_children_on_it
                if is_on_it and "PERFSUITE_GPU" in (env := child.environ()):
                    sizes[child.pid] = int(env.get("MIB", 100)) * MIB
            except psutil.Error:
                continue
        return sizes


@pytest.fixture
def nvml(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", Nvml())
    for name in ("CUDA_VISIBLE_DEVICES", "PYTEST_XDIST_WORKER"):
        monkeypatch.delenv(name, raising=False)
    all_gpus.cache_clear()
    yield sys.modules["pynvml"]
    all_gpus.cache_clear()


@pytest.fixture
def job(project, nvml):
    body = "import os; assert os.environ['CUDA_VISIBLE_DEVICES'] == 'GPU-aaaa'; return nap(0.02)"
    naps(project, a=body, block='min_samples = 30\ngate = "gpu_memory"')
    matrix = load_matrix(project.root / "perfsuite.toml")
    (case,) = matrix.cases
    engine = dataclasses.replace(case.engine, traits=Traits(gpu="nvidia"))
    return case.on(engine), SideSetup.of(matrix), Host(project.root.parent / "cache")


@pytest.mark.parametrize("in_container", [False, True])
def test_memory_energy_and_the_method_are_recorded(job, nvml, in_container):
    nvml.in_container = in_container
    result = measure(CaseOnSide(*job))
    sizes = [result.figure(f"gpu_memory{when}") / MIB for when in ("_before", "_first_call", "")]
    assert sizes == [500, 100, 100]
    assert ("whole device" in result.details["gpu_memory_method"]) == in_container
    assert 0.5 < result.figure("energy") / (100 * result.figure("latency", "mean")) < 2
    assert (result.details["gpu_driver"], result.details["gpu_disturbances"]) == ("1.0", [[]])


@pytest.mark.parametrize("in_container", [False, True])
def test_throttling_and_strangers_mark_the_launch(job, nvml, in_container):
    nvml.in_container, nvml.strangers, nvml.reasons = in_container, [os.getppid()], 0x4
    marks = measure(CaseOnSide(*job)).details["gpu_disturbances"]
    assert marks == [["was throttled (power cap)", "was used by another process"]]


def test_a_child_of_the_parent_that_is_no_worker_is_a_stranger(job, nvml):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        nvml.strangers = [child.pid]
        marks = measure(CaseOnSide(*job)).details["gpu_disturbances"]
    assert marks == [["was used by another process"]]


@pytest.mark.parametrize(
    ("in_container", "strangers"), [(False, 1), (True, 1), (False, 0)], ids=str
)
@pytest.mark.engines
def test_one_stranger_beside_a_program_that_has_ended_marks_the_launch(
    project, nvml, monkeypatch, in_container, strangers
):
    trtexec.install(project, monkeypatch)
    save_matmul(project.root / "net.onnx")
    project.matrix(
        '[engines]\ne = { kind = "trtexec", program = "bin/trtexec", env.FAKE_SECONDS = "1" }\n'
        '[workloads]\nw = { kind = "onnx", path = "net.onnx" }\n'
        '[[matrix]]\nworkload = "w"\nengine = "e"\n'
    )
    nvml.are_children_on_it, nvml.in_container = True, in_container
    nvml.strangers = [os.getppid()] * strangers
    matrix = load_matrix(project.root / "perfsuite.toml")
    host = Host(project.root.parent / "cache")
    marks = measure(CaseOnSide(*matrix.cases, SideSetup.of(matrix), host)).details[
        "gpu_disturbances"
    ]
    assert marks == [["was used by another process"] * strangers]


@pytest.mark.parametrize(
    ("engine", "is_alone"),
    [
        ('kind = "tensorrt"', True),
        ('kind = "trtexec"', True),
        ('kind = "onnxruntime", provider = "tensorrt"', True),
        ('kind = "torch", device = "cuda", compile = true', True),
        ('kind = "onnxruntime", provider = "cuda"', False),
    ],
)
def test_an_engine_that_times_kernels_loads_alone_on_its_gpu(project, nvml, engine, is_alone):
    project.matrix(
        f'[engines]\ne = {{ {engine} }}\n[workloads]\nw = {{ kind = "python", factory = "a:b" }}\n'
        '[[matrix]]\nworkload = "w"\nengine = "e"\n'
    )
    matrix, waits = load_matrix(project.root / "perfsuite.toml"), False
    subject = CaseOnSide(*matrix.cases, SideSetup.of(matrix), Host(project.root.parent / "cache"))
    other = Host(subject.host.cache_dir)
    # It would say that it waits.
    with listening(pytest.fail), subject.lock.shared(), other.lock.shared():
        try:
            with other.locks(subject.placement).shared():
                pass
        except pytest.fail.Exception:
            waits = True
    assert waits == is_alone


@pytest.mark.parametrize("partitions", [1, 2])
def test_under_mig_memory_is_the_only_instances_or_a_note_says_why_not(job, nvml, partitions):
    nvml.partitions = partitions
    case, side, host = job
    brief = dataclasses.replace(case, settings=dataclasses.replace(case.settings, min_samples=3))
    result = measure(CaseOnSide(brief, side, host))
    assert result.figure("gpu_memory") == (100 * MIB if partitions == 1 else None)
    assert any("MIG" in note for note in result.notes) == (partitions == 2)


def test_each_sides_memory_is_its_own_even_where_only_the_device_can_be_read(job, nvml):
    from perfsuite.environments.side import Overrides

    nvml.in_container = True
    case, side, host = job
    bigger = dataclasses.replace(side, overrides=Overrides(env={"MIB": "300"}))
    pair = CasePair(CaseOnSide(case, side, host), CaseOnSide(case, bigger, host))
    (outcome,) = map(outcome_of, Scheduler(WorkerLauncher(), ErrorBudget(1)).run([pair]))
    assert (outcome.verdict, outcome.metrics["gpu_memory"].ratio) == ("regressed", pytest.approx(3))
    assert not any(outcome.head.details["gpu_disturbances"])


def test_each_xdist_worker_gets_a_gpu_and_a_lock_of_its_own(job, monkeypatch):
    host = job[2]
    placements = []
    for worker in ("gw0", "gw1"):
        monkeypatch.setenv("PYTEST_XDIST_WORKER", worker)
        placements.append(place("nvidia", 0, {}))
    assert [each.variables["CUDA_VISIBLE_DEVICES"] for each in placements] == [
        "GPU-aaaa",
        "GPU-bbbb",
    ]
    other = Host(host.cache_dir)
    # It would say that it waits.
    with listening(pytest.fail), host.locks(placements[0]).exclusive():
        with other.locks(placements[1]).exclusive():
            pass
        for blocked in (placements[0], None):
            with pytest.raises(pytest.fail.Exception), other.locks(blocked).exclusive():
                pass
    assert place("nvidia", 0, {"CUDA_VISIBLE_DEVICES": "0"}).gpu.uuid == "GPU-aaaa"
    assert place("nvidia", 0, {"CUDA_VISIBLE_DEVICES": ""}) is None
