"""The CUDA calls under the tensorrt engine, which need no TensorRT."""

import multiprocessing

import numpy as np
import pytest

from perfsuite.engines.tensorrt.cuda import Cuda
from perfsuite.errors import CaseError
from perfsuite.host.gpu.devices import all_gpus

pytestmark = pytest.mark.gpu
GIB = 2**30


def in_a_child(test):
    """A context in pytest's own process would be a stranger on the GPU for every later test."""

    def run():
        child = multiprocessing.get_context("fork").Process(target=lambda: test(Cuda()))
        child.start()
        child.join()
        assert child.exitcode == 0

    return run


@in_a_child
def test_a_captured_graph_runs_only_when_replayed_and_sees_new_input(cuda):
    sent, received = np.zeros(1000, "int32"), np.ones(1000, "int32")
    first, second = cuda.allocate(sent.nbytes), cuda.allocate(sent.nbytes)

    def read_second():
        cuda.copy(received.ctypes.data, second, sent.nbytes)
        cuda.synchronize()
        return received

    cuda.copy(second, sent.ctypes.data, sent.nbytes)
    replay = cuda.capture(lambda: cuda.copy(second, first, sent.nbytes))
    sent[:] = range(1000)
    cuda.copy(first, sent.ctypes.data, sent.nbytes)
    assert not read_second().any()
    replay()
    assert (read_second() == sent).all()


@in_a_child
def test_events_time_the_device(cuda):
    source, target = cuda.allocate(GIB), cuda.allocate(GIB)

    def seconds(size):
        return min(cuda.time(lambda: cuda.copy(target, source, size)) for _ in range(5))

    assert seconds(GIB) > 2 * seconds(GIB // 16) > 0


@in_a_child
def test_memory_is_aligned_refused_with_a_reason_and_given_back(cuda):
    gpu = all_gpus.__wrapped__("nvidia")[0]  # NVML is started anew after a fork
    assert gpu.name in cuda.device_name()
    with pytest.raises(CaseError, match="out of memory"):
        cuda.allocate(2**44)
    assert cuda.allocate(2 * GIB) % 256 == 0
    held = gpu.used_memory()
    cuda.close()
    assert held - gpu.used_memory() > GIB
