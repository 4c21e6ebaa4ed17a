"""Gives a default number of threads to the pools for which no variable of their own can.

A worker's children run this file as a script, so it imports nothing that Python has not loaded
already. A library is adjusted when the case imports it, and so in a fork server too.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def hold_threads() -> None:
    cores = os.environ.get("PYTHON_CPU_COUNT", "")
    if sys.version_info < (3, 13) and cores.isdigit():  # Later releases read it themselves.
        os.cpu_count = int(cores).__int__
    if (threads := os.environ.get("PERFSUITE_THREADS", "")).isdigit():
        sys.meta_path.insert(0, _AfterImport(int(threads)))
        os.environ["PERFSUITE_POOLS"] = __file__


def _sessions(module: "Any", threads: int) -> None:
    from functools import wraps

    create = module.InferenceSession.__init__

    @wraps(create)
    def init(
        self: object,
        path_or_bytes: object,
        sess_options: "Any" = None,
        *more: "Any",
        **named: "Any",
    ) -> None:
        options = module.SessionOptions() if sess_options is None else sess_options
        if isinstance(options, module.SessionOptions):
            options.intra_op_num_threads = options.intra_op_num_threads or threads
            options.inter_op_num_threads = options.inter_op_num_threads or threads
        create(self, path_or_bytes, options, *more, **named)

    module.InferenceSession.__init__ = init


def _cores(module: "Any", threads: int) -> None:
    create = module.Core.__init__

    def init(self: "Any", *arguments: object, **named: object) -> None:
        create(self, *arguments, **named)
        self.set_property("CPU", {"INFERENCE_NUM_THREADS": threads})

    module.Core.__init__ = init


_ADJUSTMENTS: "dict[str, Callable[[Any, int], None]]" = {
    "onnxruntime": _sessions,
    "openvino": _cores,
}


class _AfterImport:
    """A finder for `sys.meta_path`, which leaves the finding to those that come after it."""

    def __init__(self, threads: int) -> None:
        self._threads = threads

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in _ADJUSTMENTS:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (f.find_spec(name, path, target) for f in others if hasattr(f, "find_spec"))
        spec = next(filter(None, found), None)
        if spec is None or not hasattr(spec.loader, "exec_module"):
            return spec
        loader: Any = spec.loader
        run = loader.exec_module

        def exec_module(module: "ModuleType") -> None:
            run(module)
            if module.__name__ == name:  # An archive has one loader for all of its modules.
                try:  # noqa: SIM105
                    _ADJUSTMENTS[name](module, self._threads)
                except AttributeError:
                    pass  # This release is laid out otherwise. The report notes any busy cores.

        loader.exec_module = exec_module
        return spec


if __name__ == "__main__":
    hold_threads()
