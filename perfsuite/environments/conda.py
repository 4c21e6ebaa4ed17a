"""Has conda or pixi make a side's interpreter, where the sides' files for that tool differ."""

import json
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomllib

from perfsuite.base.log import log
from perfsuite.base.text import decode_text
from perfsuite.environments.side import SideSetup
from perfsuite.errors import CaseError, SetupError
from perfsuite.host.programs import run_tool
from perfsuite.masking import remember_secrets_in

CONDA_FILES = ("environment.yml", "environment.yaml")
_CONDA_TOOLS = ("micromamba", "mamba", "conda")
_PIXI_MANIFESTS = ("pixi.toml", "pyproject.toml")
_PIXI_KEYS = re.compile(
    r"(.*-)?dependencies|channels|pypi-options|system-requirements|environments"
)
_TELL = (
    "import json, os, sys; json.dump([sys.executable, dict(os.environ)], open(sys.argv[1], 'w'))"
)


@dataclass(frozen=True)
class Recipe:
    tool: str
    manifest: Path
    names: tuple[str, ...]  # of the manifest and its lock, from the top of the checkout


def differing_recipes(sides: Sequence[SideSetup]) -> list[Recipe] | None:
    """One for each side. None if they would give the same, or if their tool is not on PATH."""
    for find in (_pixi_recipe, _conda_recipe):
        found = [next(find(side), None) for side in sides]
        if found[0] and found[1] and found[0][1] != found[1][1]:
            return [found[0][0], found[1][0]]
    return None


def make_interpreter(
    recipe: Recipe, folder: Path, env: Mapping[str, str], timeout: float
) -> tuple[str, dict[str, str]]:
    """The new environment's interpreter, and the variables as its activation leaves them.

    Both sides' are made anew in each run, so that what the files leave open is solved alike.
    """
    manifest, told = recipe.manifest, folder / "activated.json"
    tool = Path(recipe.tool).name
    log.info("making an environment from %s with %s", manifest.name, tool)
    if tool == "pixi":
        steps = [["run", "--manifest-path", str(manifest), "python", "-c", _TELL, str(told)]]
    else:
        prefix = ["--prefix", str(folder / "env")]
        steps = [
            ["env", "create", "--quiet", *prefix, "--file", str(manifest)],
            ["run", *prefix, str(folder / "env/bin/python"), "-c", _TELL, str(told)],
        ]
    # conda's `env create` has not always taken --yes, and all three tools take these.
    agreeing = {**env, "CONDA_ALWAYS_YES": "true", "MAMBA_ALWAYS_YES": "true"}
    try:
        for step in steps:
            doing = f"{tool}, with {manifest.name},"
            run_tool(
                [recipe.tool, *step],
                cwd=manifest.parent,
                env=agreeing,
                doing=doing,
                timeout=timeout,
            )
    except CaseError as error:
        raise SetupError(f"its environment cannot be made: {error}") from error
    python, variables = json.loads(told.read_bytes())
    told.unlink()
    if not python.startswith(variables.get("CONDA_PREFIX", sys.prefix)):
        raise SetupError(f"its environment cannot be used, as {manifest.name} has no python")
    return python, {name: value for name, value in variables.items() if name not in ("PWD", "_")}


def _conda_recipe(side: SideSetup) -> Iterator[tuple[Recipe, object]]:
    """The nearest one, with all in it that bears on its packages."""
    tool = next(filter(None, map(shutil.which, _CONDA_TOOLS)), None)
    for path in _existing(side, CONDA_FILES):
        lines = (re.sub(r"(^|\s)#.*|\s", "", line) for line in _text(path).splitlines())
        meaning = sorted(n for n in lines if n and not n.startswith(("name:", "prefix:")))
        if tool:
            yield Recipe(tool, path, _names(side, path)), meaning


def _pixi_recipe(side: SideSetup) -> Iterator[tuple[Recipe, object]]:
    for path in _existing(side, _PIXI_MANIFESTS):
        text, lock = _text(path), path.with_name("pixi.lock")
        if (path.name == "pixi.toml" or "[tool.pixi" in text) and (tool := shutil.which("pixi")):
            try:
                tables = tomllib.loads(text)
                asked: object = list(_pixi_asks(tables.get("tool", {}).get("pixi", tables)))
            except ValueError:  # pixi will say what is wrong
                asked = text
            # A lock's URLs hold every version and build.
            locked = set(re.findall(r"\w+://\S+", _text(lock))) if lock.is_file() else None
            yield Recipe(tool, path, _names(side, path, lock)), (asked, locked)


def _pixi_asks(table: Mapping[str, Any], *place: str) -> Iterator[object]:
    """Its lists of packages and channels, at any depth, without its tasks and descriptions."""
    for key, value in sorted(table.items()):
        if _PIXI_KEYS.fullmatch(key):
            yield *place, key, value
        elif isinstance(value, dict):
            yield from _pixi_asks(value, *place, key)


def _names(side: SideSetup, *paths: Path) -> tuple[str, ...]:
    return tuple(str(path.relative_to(side.top)) for path in paths)


def _existing(side: SideSetup, names: Sequence[str]) -> Iterator[Path]:
    return filter(Path.is_file, (f / name for f in side.project_folders for name in names))


def _text(path: Path) -> str:
    text = decode_text(path.read_bytes())
    remember_secrets_in(text)
    return text
