"""Requirements laid over an interpreter, which itself stays untouched."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from perfsuite.base.cache import Cache
from perfsuite.environments.requirements import content, local_path, location, without_passwords
from perfsuite.errors import CaseError
from perfsuite.host.process import run_to_end

_LIST_PACKAGES = """
import importlib.metadata as m, json, sys, sysconfig
found = {d.name: d for d in reversed(list(m.distributions())) if d.name}
print(json.dumps({
    "build": [sys.version, sysconfig.get_platform()],
    "packages": {name: d.version for name, d in found.items()},
    "origins": {
        name: [url, d.read_text("RECORD") or ""]
        for name, d in found.items()
        if (url := d.read_text("direct_url.json"))
    },
}))
"""
_SILENCE = 600.0  # seconds; pip says every minute that a build is still running
_LEFT_BY_A_BUILD = ("build", "*.egg-info", "*/*.egg-info")


def install_overlay(
    python: str,
    requires: Sequence[str],
    options: Sequence[str] = (),
    *,
    root: Path,
    env: Mapping[str, str],
    cache: Cache,
) -> Path:
    """A folder with what `requires` needs beyond the interpreter's own packages."""
    for requirement in requires:
        if requirement.lstrip().startswith("-"):
            raise CaseError(
                f"{requirement!r} is an option, not a requirement. "
                "Set pip's options in the engine's `env`, as in PIP_INDEX_URL."
            )
    facts = inspect_interpreter(python, env)
    key = {
        "interpreter": {part: facts[part] for part in ("build", "packages")},
        "checked": "with its bytecode",
        "requires": {requirement: content(requirement, root) for requirement in requires},
        "pip": [{name: value for name, value in env.items() if name.startswith("PIP_")}, *options],
    }
    doing = without_passwords(f"installing {' '.join(requires)}")

    def pip_install(*arguments: str) -> None:
        command = [sys.executable, "-m", "pip", "--python", python, "install", "--no-input"]
        # pip 23 refuses a named requirement whose URL has no host.
        words = (each.replace("+file:///", "+file://localhost/") for each in arguments)
        with _without_build_products(filter(None, (local_path(r, root) for r in requires))):
            run_to_end(
                [*command, *options, *words],
                cwd=root,
                env=env,
                doing=f"pip, {doing},",
                timeout=_SILENCE,
            )

    def build(folder: Path) -> None:
        def would_install(*arguments: str) -> dict[str, Any]:
            report = folder / "pip-report.json"
            pip_install("--dry-run", "--break-system-packages", "--report", str(report), *arguments)
            items = json.loads(report.read_bytes())["install"]
            return {item["metadata"]["name"]: item for item in items}

        cache.emit("progress", doing)
        # `--target` alone ignores what is installed, and would fetch a second torch or numpy.
        missing = would_install(*requires)
        # pip takes an equal version for the same code, which a wheel or a commit need not be.
        direct = list(filter(location, requires))
        if len(direct) > sum(each["requested"] and each["is_direct"] for each in missing.values()):
            missing |= would_install("--no-deps", "--ignore-installed", *direct)
        if missing:
            pip_install("--no-deps", "--target", str(folder), *map(_pinned, missing.values()))

    return cache.fetch("overlays", key, build)


@contextmanager
def _without_build_products(projects: Iterable[Path]) -> Iterator[None]:
    """pip builds a folder in place, and that may be in the user's tree."""
    places = [(each, name) for each in projects for name in _LEFT_BY_A_BUILD]
    before = {path for folder, name in places for path in folder.glob(name)}
    try:
        yield
    finally:
        for path in {path for folder, name in places for path in folder.glob(name)} - before:
            shutil.rmtree(path, ignore_errors=True)


def inspect_interpreter(python: str, env: Mapping[str, str]) -> dict[str, Any]:
    """Its build, and its packages with their versions and origins."""
    command = [python, "-c", _LIST_PACKAGES]
    try:
        done = subprocess.run(
            command, env=env, cwd="/", capture_output=True, errors="replace", timeout=_SILENCE
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CaseError(
            f"{python} does not run: {getattr(error, 'strerror', 'it hangs')}"
        ) from error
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
