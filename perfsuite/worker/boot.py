"""The script that starts a worker: `python boot.py CONFIG`.

It shows the interpreter the perfsuite package alone, not the site-packages around it.
"""

import contextlib
import faulthandler
import importlib.util
import json
import signal
import sys
from pathlib import Path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perfsuite.job import Job

OLDEST_PYTHON = (3, 10)
_MONITORING_TOOLS = 6


def _mount(name: str, folder: Path) -> None:
    spec = importlib.util.spec_from_file_location(
        name, folder / "__init__.py", submodule_search_locations=[str(folder)]
    )
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def _job_of(package: str) -> "type[Job]":
    """Give the `Job` of one commit of perfsuite, in place of any other commit's."""
    if list(sys.modules["perfsuite"].__path__) != [package]:
        for name in list(sys.modules):
            if name.startswith("perfsuite.") and not name.startswith("perfsuite.worker"):
                del sys.modules[name]
        _mount("perfsuite", Path(package))

    from perfsuite.job import Job
    from perfsuite.worker.protocol import VERSION

    if getattr(Job, "PROTOCOL", None) != VERSION:
        sys.exit(
            "this commit of perfsuite speaks another protocol than the one that is running, "
            "so the two cannot be compared"
        )
    return Job


def _stop_tracers() -> None:
    """Stop any that the interpreter has started with, as they slow all Python code."""
    for module in filter(None, [sys, sys.modules.get("threading")]):
        module.settrace(None)
        module.setprofile(None)
    if sys.version_info >= (3, 12):
        for tool in filter(sys.monitoring.get_tool, range(_MONITORING_TOOLS)):
            sys.monitoring.set_events(tool, 0)


def main() -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"workers need Python 3.10 or newer, and this is {sys.version.split()[0]}")
    _stop_tracers()
    config = json.loads(sys.argv.pop())
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    sys.dont_write_bytecode = True  # leave the user's tree as it is
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, chain=True)  # the parent sends it on a timeout
    with contextlib.suppress(OSError):
        # When memory runs out, the kernel should kill this process and not the parent.
        Path("/proc/self/oom_score_adj").write_text("1000")
    _mount("perfsuite", Path(config["package"]))
    _mount("perfsuite.worker", here)

    from perfsuite.worker.bytecode import Bytecode

    bytecode = Bytecode(config["bytecode"])
    _job_of(config["package"]).hold_threads()

    from perfsuite.worker.server import Server
    from perfsuite.worker.starting import Start

    Server(config, _job_of, Start(config["spawned"], bytecode)).serve()


if __name__ == "__main__":
    main()
