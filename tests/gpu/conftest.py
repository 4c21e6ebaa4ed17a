import pytest

from perfsuite.host.gpu.devices import all_gpus


@pytest.fixture(autouse=True)
def gpu():
    """Asking for these tests where there is no GPU is a failure, not a skip."""
    gpus = all_gpus("nvidia")
    assert not isinstance(gpus, str), gpus
    return gpus[0]
