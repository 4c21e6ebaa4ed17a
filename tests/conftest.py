import os
import signal

import pytest
from hypothesis import settings
from support.project import Project

SHARED_CACHE = os.environ.get("PERFSUITE_CACHE_DIR")

# A shell starts background jobs with SIGINT ignored, and the programs under test inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty project, with a lock and a cache of its own. Its path has a space and an accent."""
    monkeypatch.setenv("PERFSUITE_LOCK_DIR", str(tmp_path / "locks"))
    monkeypatch.setenv("PERFSUITE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("PERFSUITE_RESULTS_DIR", raising=False)
    return Project(tmp_path / "mon projét")


@pytest.fixture
def packages(tmp_path, monkeypatch):
    from support.packages import Packages

    return Packages(tmp_path, monkeypatch)


@pytest.fixture
def warm_project(project, monkeypatch):
    """With the user's own cache, so that seeded weights and exports are made once."""
    if SHARED_CACHE is None:
        monkeypatch.delenv("PERFSUITE_CACHE_DIR")
    else:
        monkeypatch.setenv("PERFSUITE_CACHE_DIR", SHARED_CACHE)
    return project


@pytest.fixture
def bench(project):
    from support.scripted import Bench

    made = Bench(project)
    yield made
    made.host.close()


@pytest.fixture
def scripted(project, monkeypatch):
    """A project whose comparisons start no worker, and take no time."""
    from support import scripted

    for module in ("api.live", "investigating.bisect"):
        monkeypatch.setattr(
            f"perfsuite.{module}.WorkerLauncher",
            lambda: scripted.ScriptedLauncher(scripted.from_its_factory),
        )
    return project
