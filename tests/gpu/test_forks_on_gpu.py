"""A process that has started CUDA cannot be forked, so no fork server may have started it."""

import pytest
from support.project import QUICK

pytestmark = pytest.mark.gpu
BENCH = """
import library

def spin():
    import torch
    x = torch.ones(4, device="cuda")
    return lambda: (torch.cuda._sleep(40_000_000), x + 1)[1]
"""


@pytest.mark.parametrize(
    ("on_import", "is_forked"),
    [("", True), ("torch.cuda.is_available()", False), ("torch.ones(1).cuda()", False)],
    ids=["nothing", "asks", "allocates"],
)
def test_a_library_that_starts_cuda_is_not_forked(project, on_import, is_forked):
    libraries = project.root.parent / "site-packages"
    libraries.mkdir()
    (libraries / "library.py").write_text(f"import torch\n{on_import}\n")
    project.factories(BENCH, "spin", defaults=QUICK.replace("launches = 1", "launches = 2"))
    case = project.perfsuite("run", env={"PYTHONPATH": str(libraries)}).only
    assert case["status"] == "ok", case["reason"]
    assert case["details"]["forked"] == [False, is_forked]
    assert "failed" not in str(case["notes"])
