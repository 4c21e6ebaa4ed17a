"""Where the worker's imports come from."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path


def arrange_path(project: list[str]) -> None:
    """Put the project before the interpreter's packages, for the programs that it starts too."""
    sys.path[:] = project + [entry for entry in sys.path if entry not in project]
    _put_first_for_children(project)


def bring_children_along(replaced: Sequence[str] | None) -> None:
    """Have each Python that starts from here run children/sitecustomize.py.

    `replaced` has the prefix and the version of the user's interpreter, if this is another.
    """
    _put_first_for_children([str(Path(__file__).with_name("children"))])
    if replaced:
        os.environ["PERFSUITE_INTERPRETER"] = "\n".join([sys.executable, *replaced])


def _put_first_for_children(folders: list[str]) -> None:
    rest = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([*folders, *rest]))


def library_versions() -> dict[str, str]:
    versions = {}
    for name, module in list(sys.modules.items()):
        if "." in name or name.startswith("_") or name in sys.stdlib_module_names:
            continue
        # Not getattr: lazy modules would import more, or warn.
        version = getattr(module, "__dict__", {}).get("__version__")
        if isinstance(version, str):
            versions[name] = str(version)
    return {"python": sys.version.split()[0], **dict(sorted(versions.items()))}


def module_files() -> dict[str, str]:
    modules = (each for each in list(sys.modules.items()) if each[0] != "__main__")
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in modules}
    return {k: file for k, file in files.items() if isinstance(file, str) and file.startswith("/")}


def mapped_files() -> set[str]:
    """Return the mapped files, which are mostly shared libraries, or none without /proc."""
    try:
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    except OSError:
        return set()
    return set(re.findall(r" (/.*)$", maps, re.MULTILINE))


def gpu_libraries() -> list[str]:
    """List the CUDA and ROCm libraries that were really loaded, which pip's list does not tell."""
    names = "cuda|cudart|cudnn|cublas|cublasLt|nvinfer|nvrtc|amdhip64|migraphx|MIOpen"
    return sorted(filter(re.compile(rf"/lib(?:{names})\.so[.\d]*$").search, mapped_files()))
