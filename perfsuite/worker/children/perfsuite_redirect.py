"""Turns imports that would reach the user's working tree to the side's own checkout.

An editable install, a .pth file or PYTHONPATH can all point at the working tree. The worker and
its children both use this, so it imports nothing that Python has not loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_FOLDERS_VARIABLE = "PERFSUITE_CHECKOUT"
_LOG_VARIABLE = "PERFSUITE_IMPORTS"


class Redirect:
    """A finder for `sys.meta_path`. In the worker's descendants it also logs each import."""

    def __init__(self, checkout: str, working_tree: str, *exempt: str) -> None:
        self._folders = [os.path.realpath(each) for each in (checkout, working_tree, *exempt)]
        self.checkout, self.working_tree, *self._exempt = self._folders
        # An environment may lie in either tree, and is no part of the project for all that.
        prefixes = map(os.path.realpath, {sys.prefix, sys.base_prefix})
        trees = (self.checkout, self.working_tree)
        self._environments = [p for p in prefixes if not any(_is_in(tree, p) for tree in trees)]
        self._log = os.environ.get(_LOG_VARIABLE)
        self._worker: int | None = None

    @classmethod
    def of_parent(cls) -> "Redirect":
        return cls(*os.environ[_FOLDERS_VARIABLE].split("\n"))

    def install(self) -> None:
        sys.path[:] = [self.counterpart(entry) or entry for entry in sys.path]
        sys.meta_path.insert(0, self)
        if sys.argv and os.path.isfile(sys.argv[0]) and self.is_own(sys.argv[0]):
            self._note(f"__main__ {os.path.abspath(sys.argv[0])}\n")  # no finder is asked for it

    def hand_down(self, log: str) -> None:
        """Have the worker's descendants redirect too, and list their imports in `log`."""
        self._log, self._worker = log, os.getpid()
        os.environ.update({_LOG_VARIABLE: log, _FOLDERS_VARIABLE: "\n".join(self._folders)})

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (f.find_spec(name, path, target) for f in others if hasattr(f, "find_spec"))
        spec = next(filter(None, found), None)
        if spec is None or spec.origin is None or not spec.has_location:
            return spec
        if own := self.counterpart(spec.origin):
            from importlib.util import spec_from_file_location

            if not os.path.exists(own):
                raise ModuleNotFoundError(f"No module named {name!r} in this checkout", name=name)
            spec = spec_from_file_location(name, own)
        if spec and os.getpid() != self._worker:
            self._note(f"{name} {spec.origin}\n")
        return spec

    def is_own(self, file: str) -> bool:
        return self._is_source_in(file, self.checkout)

    def is_exempt(self, file: str) -> bool:
        return any(_is_in(os.path.realpath(file), folder) for folder in self._exempt)

    def counterpart(self, file: str) -> str | None:
        """Return where a file of the working tree is in this side's checkout."""
        if self._is_source_in(file, self.working_tree) and not (
            self.is_own(file) or self.is_exempt(file)
        ):
            return self.checkout + os.path.realpath(file).removeprefix(self.working_tree)
        return None

    def _is_source_in(self, file: str, folder: str) -> bool:
        if "site-packages" in file or "dist-packages" in file:
            return False
        real = os.path.realpath(file)
        return _is_in(real, folder) and not any(_is_in(real, each) for each in self._environments)

    def _note(self, line: str) -> None:
        try:
            with open(self._log or os.devnull, "ab") as log:
                log.write(os.fsencode(line))
        except OSError:  # it has outlived its worker, or runs as another user
            self._log = None


def _is_in(path: str, folder: str) -> bool:
    return f"{path}{os.sep}".startswith(f"{folder}{os.sep}")
