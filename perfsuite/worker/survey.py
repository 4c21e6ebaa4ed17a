"""Which installed packages a case depends on."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any

from perfsuite.worker.imports import mapped_files, module_files


class _Misses:
    """Last on `sys.meta_path`, so it is asked only for modules that nobody has."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, *_: object) -> None:
        self.names.add(name)


def survey(run: Callable[[], object], packages: Collection[str]) -> dict[str, Any]:
    """`run` may well fail, as it has the wrong versions."""
    misses, lacks_a_module = _Misses(), False
    sys.meta_path.append(misses)
    try:
        run()
    except BaseException as error:
        lacks_a_module = any(map(_is_about_an_import, _with_causes(error)))
    # An export that is in the cache was made by a library that is not imported this time.
    keeper = sys.modules.get("perfsuite.base.libraries") or sys.modules.get("perfsuite.libraries")
    stamped = getattr(keeper, "STAMPED", ())  # the second name is an older commit's
    modules = module_files()
    names = {_canonical(name) for name in (*modules, *misses.names, *stamped)}
    files = {*map(os.path.realpath, modules.values()), *mapped_files()}
    used = [each for each in packages if each in names or _is_loaded(each, files, names)]
    return {"used": used, "lacks_a_module": lacks_a_module}


def _is_loaded(package: str, files: set[str], names: set[str]) -> bool:
    from importlib import metadata

    for installed in metadata.distributions(name=package):
        folder = os.path.realpath(str(installed.locate_file("")))
        listed = (installed.read_text("RECORD") or "").splitlines()
        if any(f"{folder}/{line.partition(',')[0]}" in files for line in listed):
            return True
        if not listed or installed.read_text("direct_url.json"):  # perhaps an editable one
            tops = (installed.read_text("top_level.txt") or "").split()
            return any(_canonical(name) in names for name in tops)
    return False


def _is_about_an_import(error: BaseException) -> bool:
    return (
        isinstance(error, ImportError) or getattr(error, "perfsuite_category", "") == "unavailable"
    )


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__context__


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
