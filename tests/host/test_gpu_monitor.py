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
from support.project import GATE, QUICK, naps
from support.toy_model import save_toy, toy_matrix

from perfsuite.base.log import listening
from perfsuite.comparing.deciding.outcome import outcome_of
from perfsuite.comparing.deciding.pair import CasePair
from perfsuite.comparing.deciding.scheduler import Scheduler
from perfsuite.environments.side import SideSetup
from perfsuite.host.gpu.devices import AmdGpu, all_gpus
from perfsuite.host.gpu.placement import place
from perfsuite.host.host import Host
from perfsuite.matrix.load import load_matrix
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launcher import WorkerLauncher, measure
from perfsuite.sdk import Traits
from perfsuite.verdict.judge import ErrorBudget

MIB = 2**20
NVIDIA = Traits(gpu="nvidia")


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
        return SimpleNamespace(used=500 * MIB + sum(self._workers().values()), total=8000 * MIB)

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
                if is_on_it and {"PERFSUITE_GPU", "MIB"} & {*(env := child.environ())}:
                    sizes[child.pid] = int(env.get("MIB", 100)) * MIB
            except psutil.Error:
                continue
        return {pid: size for pid, size in sizes.items() if size}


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
    body = "import os; assert os.environ['CUDA_VISIBLE_DEVICES'] == '0'; return nap(0.02)"
    naps(project, a=body, block='min_samples = 30\ngate = "gpu_memory"')
    matrix = load_matrix(project.root / "perfsuite.toml")
    (case,) = matrix.cases
    engine = dataclasses.replace(case.engine, traits=Traits(gpu="nvidia"))
    return (
        dataclasses.replace(case, engine=engine),
        SideSetup.of(matrix),
        Host(project.root.parent / "cache"),
    )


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
        placements.append(place(NVIDIA, {}))
    assert [each.variables["CUDA_VISIBLE_DEVICES"] for each in placements] == ["0", "1"]
    other = Host(host.cache_dir)
    # It would say that it waits.
    with listening(pytest.fail), host.locks(placements[0]).exclusive():
        with other.locks(placements[1]).exclusive():
            pass
        for blocked in (placements[0], None):
            with pytest.raises(pytest.fail.Exception), other.locks(blocked).exclusive():
                pass
    assert place(NVIDIA, {"CUDA_VISIBLE_DEVICES": "0"}).gpu.uuid == "GPU-aaaa"
    assert place(NVIDIA, {"CUDA_VISIBLE_DEVICES": ""}) is None


def own_code(project, keys, body="return nap(0.01)"):
    """A `python` workload, which is on the stand-in's GPU if its engine sets MIB."""
    naps(project, a=body)
    project.matrix(
        f'[engines.e]\nkind = "python"\n{keys}\n[workloads.w]\nkind = "python"\n'
        'factory = "bench:a"\n[[matrix]]\nworkload = "w"\nengine = "e"\n',
        defaults=QUICK,
    )
    return subject_of(project)


def subject_of(project):
    matrix = load_matrix(project.root / "perfsuite.toml")
    return CaseOnSide(*matrix.cases, SideSetup.of(matrix), Host(project.root.parent / "cache"))


def compared(subject):
    pair = CasePair(subject, dataclasses.replace(subject))
    (outcome,) = map(outcome_of, Scheduler(WorkerLauncher(), ErrorBudget(1)).run([pair]))
    return outcome


@pytest.mark.parametrize("is_on_it", [True, False])
def test_a_python_workload_is_a_gpu_case_if_it_turns_out_to_use_one(project, nvml, is_on_it):
    subject = own_code(project, "env.MIB = 200" * is_on_it)
    result = measure(subject)
    assert result.figure("gpu_memory") == (400 * MIB if is_on_it else None), "200 on each of two"
    assert "gpu_memory" in subject.case.gated
    assert "GPU" not in str(result.notes)
    other = Host(subject.host.cache_dir).locks(place(NVIDIA, {}))
    with listening(pytest.fail), subject.lock.exclusive(), pytest.raises(pytest.fail.Exception):
        other.exclusive().__enter__()


def test_a_device_is_not_taken_on_trust(project, nvml):
    fallen_back = measure(own_code(project, 'device = "gpu"\nenv.MIB = 0'))
    assert 'device = "gpu", but it has used none' in fallen_back.reason
    body = "import os; assert os.environ['CUDA_VISIBLE_DEVICES'] == '-1'; return nap(0.01)"
    assert measure(own_code(project, 'device = "cpu"', body)).status == "ok"


def test_without_any_gpu_a_program_that_is_to_use_one_fails(project):
    if not isinstance(all_gpus("nvidia"), str):
        pytest.skip("this machine has a GPU")
    assert measure(own_code(project, 'device = "gpu"')).status == "error"


def test_a_case_can_have_several_gpus(project, nvml):
    body = "import os; assert os.environ['CUDA_VISIBLE_DEVICES'] == '0,1'; return nap(0.01)"
    result = measure(own_code(project, "gpus = 2", body))
    assert (result.figure("gpu_memory"), result.details["gpu_uuid"]) == (
        200 * MIB,
        "GPU-aaaa,GPU-bbbb",
    )
    assert measure(own_code(project, "gpus = 3")).reason == "it needs 3 GPUs, and has 2 here"


@pytest.mark.parametrize(("size", "is_apart"), [(1000, False), (7000, True)])
def test_what_takes_most_of_the_gpu_has_it_alone(project, nvml, size, is_apart):
    own_code(project, f'device = "gpu"\nenv.MIB = {size}')
    project.append("perfsuite.toml", 'gate = "gpu_memory"')
    notes = str(compared(subject_of(project)).notes)
    assert ("launches alternated" in notes, "it fills the GPU" in notes) == (is_apart, is_apart)


@pytest.mark.engines
def test_vllm_starts_on_a_gpu_and_never_beside_a_second_server(project, nvml):
    save_toy(project.root / "toy")
    project.matrix(toy_matrix({"it": 'vllm; device = "gpu"'}), defaults=GATE)
    outcome = compared(subject_of(project))
    assert outcome.verdict != "error", outcome.reason
    assert "launches alternated" in str(outcome.notes)


def test_an_amd_gpu_is_chosen_by_hips_number():
    smi = SimpleNamespace(
        AmdSmiException=OSError,
        amdsmi_get_gpu_device_uuid=str,
        amdsmi_get_gpu_asic_info=lambda _: {"market_name": "Stand-in"},
        amdsmi_get_gpu_driver_info=lambda _: {"driver_version": "1"},
    )
    assert AmdGpu(smi, "handle", 0).selector == "0"
    smi.amdsmi_get_gpu_enumeration_info = lambda _: {"hip_id": 3}
    assert AmdGpu(smi, "handle", 0).selector == "3"
