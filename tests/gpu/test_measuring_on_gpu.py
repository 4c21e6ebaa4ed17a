"""Time, memory and disturbances against jobs whose true figures are known."""

import subprocess
import sys

import pytest
from support.project import QUICK

pytestmark = pytest.mark.gpu
GIB = 2**30
JOBS = """
import os, torch

class Held(torch.nn.Module):
    def forward(self, x):
        if not hasattr(self, "block"):
            whole = torch.cuda.mem_get_info()[1]
            size = float(os.getenv("GIB", 1)) * 2**30 + float(os.getenv("SHARE", 0)) * whole
            self.block = torch.empty(int(size), dtype=torch.uint8, device="cuda")
        torch.cuda._sleep(40_000_000)  # cycles: it returns at once, and the GPU spins 10 ms or more
        return x + 1

def held():
    return Held(), torch.zeros(4)
"""
PLAIN = """
import torch

def spin():
    return lambda: torch.cuda._sleep(40_000_000)
"""
STRANGER = "import torch; torch.ones(1).cuda(); print(flush=True); input()"


@pytest.fixture
def job(project):
    project.write("jobs.py", JOBS)
    project.matrix(
        """
        [engines]
        cuda = { kind = "torch", device = "cuda" }
        [workloads]
        held = { kind = "python", factory = "jobs:held" }
        [[matrix]]
        workload = "held"
        engine = "cuda"
        min_time = "1s"
        threshold = "25%"
        """,
        defaults=QUICK,
    )
    return project


def test_the_clock_waits_for_the_device_and_memory_is_the_workers_own(job, gpu):
    case = job.perfsuite("run", env={"GIB": "4"}).only
    figures = {name: metric["summary"]["median"] for name, metric in case["metrics"].items()}
    assert figures["device_time"] > 0.01
    assert figures["latency"] > figures["device_time"] / 2
    assert 4 * GIB < figures["gpu_memory"] < 6 * GIB  # the context takes some
    assert 5 < figures["energy"] / figures["latency"] < 2000  # watts
    assert case["details"]["gpu"] == gpu.name
    assert any("libcuda" in name for name in case["details"]["gpu_libraries"])
    assert "another process" not in str(case["notes"])


def test_more_gpu_memory_at_the_same_speed_is_a_regression(job):
    case = job.perfsuite("compare", ".", "--head-env", "GIB=4").only
    assert case["verdict"] == "regressed", case["reason"]
    assert case["metrics"]["gpu_memory"]["ratio"] > 2
    assert "another process" not in str(case["notes"])


def test_two_copies_that_do_not_fit_take_turns(job):
    case = job.perfsuite("compare", ".", env={"SHARE": "0.6"}).only
    assert case["verdict"] == "unchanged", case["reason"]
    assert "launches alternated" in str(case["notes"])


def test_a_job_too_large_for_the_gpu_says_so(job):
    case = job.perfsuite("run", env={"SHARE": "2"}).only
    assert case["status"] == "error"
    assert "out of memory" in case["reason"]


def test_another_process_on_the_gpu_marks_the_launch(job):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STRANGER], **pipes) as stranger:
        assert stranger.stdout.readline()
        case = job.perfsuite("run").only
    assert "was used by another process" in case["details"]["gpu_disturbances"][0]


def test_a_plain_callables_device_work_is_waited_for(project):
    project.factories(PLAIN, "spin")
    metrics = project.perfsuite("run").only["metrics"]
    assert metrics["latency"]["summary"]["min"] > 0.005


OWN = """
import os, torch

def by_torch():
    held = torch.empty(int(os.getenv("GIB", 1)) * 2**30, dtype=torch.uint8, device="cuda")
    return lambda: float(held[:1].zero_().sum())

def on_the_cpu():
    torch.cuda.is_available()
    return lambda: float(torch.ones(99).sum())

def hidden():
    assert not torch.cuda.is_available()
    return on_the_cpu()
"""


def own_code(project, factory, keys=""):
    project.write("own.py", OWN)
    project.matrix(
        f'[engines.e]\nkind = "python"\n{keys}\n[workloads.w]\nkind = "python"\n'
        f'factory = "own:{factory}"\n[[matrix]]\nworkload = "w"\nengine = "e"\nthreshold = "50%"\n',
        defaults=QUICK,
    )
    return project


def test_a_python_workload_on_cuda_has_its_memory_gated(project):
    case = own_code(project, "by_torch").perfsuite("compare", ".", "--head-env", "GIB=4").only
    assert case["metrics"]["gpu_memory"]["verdict"] == "regressed", case["reason"]


def test_a_python_workloads_device_is_found_out_or_enforced(project):
    assert "gpu_memory" not in own_code(project, "on_the_cpu").perfsuite("run").only["metrics"]
    assert own_code(project, "hidden", 'device = "cpu"').perfsuite("run").code == 0
    case = own_code(project, "on_the_cpu", 'device = "gpu"').perfsuite("run").only
    assert "it has used none" in case["reason"]
