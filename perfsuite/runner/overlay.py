"""Requirements laid over an interpreter, which itself stays untouched."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from perfsuite.cache import Cache
from perfsuite.errors import CaseError
from perfsuite.files import digest_files
from perfsuite.runner.process import run_to_end

_LIST_PACKAGES = """
import importlib.metadata as m, json, sys, sysconfig
found = {d.name: d.version for d in reversed(list(m.distributions())) if d.name}
print(json.dumps({"build": [sys.version, sysconfig.get_platform()], "packages": found}))
"""
_BUILD_PRODUCTS = ("build", "dist", "__pycache__")


def install_overlay(
    python: str, requires: Sequence[str], *, root: Path, env: Mapping[str, str], cache: Cache
) -> Path:
    """A folder with what `requires` needs beyond the interpreter's own packages."""
    for requirement in requires:
        if requirement.lstrip().startswith("-"):
            raise CaseError(
                f"{requirement!r} is an option, not a requirement. "
                "Set pip's options in the engine's `env`, as in PIP_INDEX_URL."
            )
    key = {
        "interpreter": inspect_interpreter(python, env),
        "requires": {name: _local_content(root / name) for name in requires},
        "pip": {name: value for name, value in env.items() if name.startswith("PIP_")},
    }

    def pip_install(*arguments: str) -> None:
        command = [sys.executable, "-m", "pip", "--python", python, "install", "--no-input"]
        doing = f"pip, installing {' '.join(requires)},"
        run_to_end([*command, *arguments], cwd=root, env=env, doing=doing)

    def build(folder: Path) -> None:
        cache.emit("progress", f"installing {' '.join(requires)}")
        # `--target` alone ignores what is installed, and would fetch a second torch or numpy.
        report = folder / "pip-report.json"
        pip_install("--dry-run", "--break-system-packages", "--report", str(report), *requires)
        if missing := [_pinned(item) for item in json.loads(report.read_bytes())["install"]]:
            pip_install("--no-deps", "--target", str(folder), *missing)

    return cache.fetch("overlays", key, build)


def merge_requirements(engine: Sequence[str], side: Sequence[str]) -> list[str]:
    """A side's requirement replaces the engine's for the same package."""
    replaced = {_package_name(requirement) for requirement in side}
    return [*(item for item in engine if _package_name(item) not in replaced), *side]


def _package_name(requirement: str) -> str:
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name, parse_wheel_filename

    try:
        if requirement.endswith(".whl") and "@" not in requirement:
            return parse_wheel_filename(Path(requirement).name)[0]
        return canonicalize_name(Requirement(requirement).name)
    except ValueError:
        return requirement  # a folder or a URL


def inspect_interpreter(python: str, env: Mapping[str, str]) -> dict[str, Any]:
    """Its build, and its packages with their versions."""
    done = subprocess.run(
        [python, "-c", _LIST_PACKAGES], env=env, cwd="/", capture_output=True, text=True
    )
    if done.returncode:
        raise CaseError(f"{python} does not run: {done.stderr.strip()[-300:]}")
    facts: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return facts


def _pinned(item: Mapping[str, Any]) -> str:
    name, source = item["metadata"]["name"], item["download_info"]
    if not item["is_direct"]:
        return f"{name}=={item['metadata']['version']}"
    url = source["url"]
    if vcs := source.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := source.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    return f"{name} @ {url}"


def _local_content(path: Path) -> str | None:
    """A wheel or a project on disk can change under the same name."""
    if path.is_file():
        return digest_files([path])
    if not ((path / "pyproject.toml").is_file() or (path / "setup.py").is_file()):
        return None
    return digest_files(
        file
        for file in sorted(path.rglob("*"))
        if file.is_file() and not any(map(_is_generated, file.relative_to(path).parts))
    )


def _is_generated(name: str) -> bool:
    return name.startswith(".") or name.endswith(".egg-info") or name in _BUILD_PRODUCTS
