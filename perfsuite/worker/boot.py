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

OLDEST_PYTHON = (3, 10)


def _mount(name: str, folder: Path) -> None:
    spec = importlib.util.spec_from_file_location(
        name, folder / "__init__.py", submodule_search_locations=[str(folder)]
    )
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def main() -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"workers need Python 3.10 or newer, and this is {sys.version.split()[0]}")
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

    from perfsuite.job import Job
    from perfsuite.worker.protocol import VERSION

    if getattr(Job, "PROTOCOL", None) != VERSION:
        sys.exit(
            "this commit of perfsuite speaks another protocol than the one that is running, "
            "so the two cannot be compared"
        )

    from perfsuite.worker.server import Server
    from perfsuite.worker.starting import Start

    Server(config, Job, Start(config["spawned"], bytecode)).serve()


if __name__ == "__main__":
    main()
