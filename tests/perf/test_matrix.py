import pytest


@pytest.mark.perf
def test_perf(case):
    """Measures the case. Fails if it cannot run, or if it breaks its budget."""
    case.measure()
