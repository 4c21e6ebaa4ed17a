"""Makes a factory's random weights and inputs the same in every worker."""

import random
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_SEEDERS: dict[str, Callable[[Any, int], object]] = {
    "numpy.random": lambda module, seed: module.seed(seed % 2**32),
    "torch": lambda module, seed: module.manual_seed(seed),
}


def seed_libraries(seed: int) -> None:
    """It imports none. One that comes later is seeded then, as a fork's would be now."""
    random.seed(seed)
    for name in _SEEDERS.keys() & sys.modules.keys():
        _SEEDERS[name](sys.modules[name], seed)
    _ON_IMPORT.seed = seed
    if _ON_IMPORT not in sys.meta_path:
        sys.meta_path.insert(0, _ON_IMPORT)


class _SeedOnImport:
    """A finder for `sys.meta_path`."""

    seed = 0

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _SEEDERS:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (f.find_spec(name, path, target) for f in others if hasattr(f, "find_spec"))
        spec: Any = next(filter(None, found), None)
        if execute := spec and getattr(spec.loader, "exec_module", None):

            def execute_and_seed(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve many
                    _SEEDERS[name](module, self.seed)

            spec.loader.exec_module = execute_and_seed
        return spec  # type: ignore[no-any-return]


_ON_IMPORT = _SeedOnImport()
