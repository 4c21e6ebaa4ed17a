"""Finds a repository's models, and what inputs each ONNX file takes."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perfsuite.base.files import is_lfs_pointer
from perfsuite.base.locations import MATRIX_NAME
from perfsuite.base.log import log
from perfsuite.base.onnx_files import digest
from perfsuite.base.variables import NO_TELEMETRY
from perfsuite.environments.git import ask_git
from perfsuite.errors import UsageError
from perfsuite.scaffold.own_work import files_under

MOST_MODELS = 20

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_SECONDS_FOR_A_MODEL = 600
_EXTENSIONS = "onnxruntime_extensions"


@dataclass(frozen=True)
class OnnxModel:
    path: Path  # from the matrix's folder
    params: dict[str, tuple[int, str]] = field(default_factory=dict)  # each size, with its reason
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)  # `keys` and `why`
    libraries: list[str] = field(default_factory=list)  # of custom operators
    draws_noise: bool = False
    failure: str | None = None  # with every guess


def choose_models(root: Path, named: Sequence[str]) -> tuple[list[OnnxModel], list[str]]:
    """The usable ONNX files, and the transformers models. By default, the files under `root`."""
    files, others = (
        ([], []) if named else (_without_copies(list(files_under(root, ".onnx")), root), [])
    )
    for name in dict.fromkeys(named):
        if (root / name).is_file():
            files.append(root / name)
        elif (root / name / "config.json").is_file():
            others.append(Path(os.path.relpath(root / name, root)).as_posix())
        elif _HUB_ID.fullmatch(name) and not (name.endswith(".onnx") or (root / name).exists()):
            others.append(name)
        else:
            raise UsageError(f"{name} is not an ONNX file, a transformers folder or a Hub id")
    if len(files) > MOST_MODELS and not named:
        log.warning(f"the matrix takes the first {MOST_MODELS} of {len(files)} ONNX files")
        del files[MOST_MODELS:]
    models = list(filter(None, (_try_model(path, root) for path in files)))
    if named and not (models or others):
        raise UsageError("none of the models that were named can be loaded")
    return models, others


def _without_copies(files: Sequence[Path], root: Path) -> list[Path]:
    """Keep one of each model. Those that git has, within a package, are the ones that ship."""

    def is_in_a_package(path: Path) -> bool:
        return any(
            (root / each / "__init__.py").exists() for each in path.relative_to(root).parents
        )

    def least_likely_last(path: Path) -> tuple[bool, ...]:
        is_ignored = bool(ask_git(root, "check-ignore", "--", str(path)))
        return is_ignored, not is_in_a_package(path), path.is_symlink()

    kept: dict[str, Path] = {}
    for path in sorted(files, key=least_likely_last):
        try:
            content = digest(path)
        except (OSError, ValueError):
            content = str(path)  # Loading it says what is wrong.
        if kept.setdefault(content, path) != path:
            same = (each.relative_to(root) for each in (path, kept[content]))
            log.info("%s is left out, as it is a copy of %s", *same)
    return list(kept.values())


def _try_model(path: Path, root: Path) -> OnnxModel | None:
    shown = Path(os.path.relpath(path, root))
    if is_lfs_pointer(path):
        log.warning(f"{shown} is left out, because it is a Git LFS pointer. Run `git lfs pull`.")
        return None
    log.info("trying %s", shown)
    found = _guess(path, root, [])
    if found.get("lacks_an_operator"):
        found = _guess(path, root, [*_operator_libraries(root), _EXTENSIONS])
    if "unloadable" not in found:
        if found["failure"]:
            log.warning(
                f"{shown} ran on none of the inputs that were guessed: {found['failure']}\n"
                f"  Correct its `inputs` in {MATRIX_NAME}, or give real ones with inputs.NAME.file."
            )
        return OnnxModel(shown, **found)
    if found["unloadable"].startswith("No module named"):
        log.warning(f"install perfsuite's onnxruntime extra to have the inputs of {shown} guessed")
        return OnnxModel(shown)
    hint = ". Name its library in an engine's `custom_operators`." * found["lacks_an_operator"]
    log.warning(f"{shown} is left out, as onnxruntime cannot load it: {found['unloadable']}{hint}")
    return None


def _guess(path: Path, root: Path, libraries: list[str]) -> dict[str, Any]:
    """In a process of its own, as a model may crash on what is tried."""
    command = [sys.executable, "-P", "-m", "perfsuite.guessing", str(path), str(root), *libraries]
    env = {**NO_TELEMETRY, **os.environ}
    try:
        done = subprocess.run(command, env=env, capture_output=True, timeout=_SECONDS_FOR_A_MODEL)
        printed, ending = done.stdout, done.stderr.decode(errors="replace").strip() or "it crashed"
    except subprocess.TimeoutExpired as error:
        printed, ending = error.stdout or b"", f"it took over {_SECONDS_FOR_A_MODEL} s"
    if lines := re.findall(rb'(?m)^\{".*\}$', printed):
        return dict(json.loads(lines[-1]))
    return {"unloadable": ending.rpartition("\n")[2], "lacks_an_operator": False}


def _operator_libraries(root: Path) -> Iterator[str]:
    for path in files_under(root, ".so", ".dylib"):
        if path.is_file() and b"RegisterCustomOps" in path.read_bytes():
            yield path.relative_to(root).as_posix()
