"""Runs pip for one side, with the user's own pip configuration.

pip works in a virtual environment that only sees the user's packages from outside. So it takes
them as installed, and cannot remove or change any of them.
"""

import html
import json
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from packaging.specifiers import SpecifierSet

from perfsuite.environments.interpreter import Interpreter, Package
from perfsuite.environments.linking import make_empty_environment
from perfsuite.environments.pins.pin import Pin
from perfsuite.environments.requirements import local_path
from perfsuite.errors import CaseError
from perfsuite.host.programs import TimedOutError, run_tool

_LEFT_BY_A_BUILD = ("build", "*.egg-info", "*/*.egg-info")
# These would send an install elsewhere, or put the user's packages before the new ones.
_NOT_FOR_PIP = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PYTHONPATH")
_COMPILE = """
import compileall, concurrent.futures, functools, json, sys
with concurrent.futures.ProcessPoolExecutor() as pool:
    compile_one = functools.partial(compileall.compile_file, quiet=2)
    list(pool.map(compile_one, json.load(sys.stdin), chunksize=16))
"""


@dataclass(frozen=True)
class Pip:
    interpreter: Interpreter
    layer: Path  # the prefix under which it installs
    root: Path  # where relative paths start
    env: Mapping[str, str]
    timeout: float

    @contextmanager
    def working(self) -> Iterator[None]:
        """Afterwards, `layer` holds the new packages and nothing else."""
        site = self.layer / self.interpreter.site
        scaffolding = [*make_empty_environment(self.layer, self.interpreter), site / "users.pth"]
        scaffolding[-1].write_text("".join(f"{path}\n" for path in self.interpreter.sites))
        yield
        for path in scaffolding:
            path.unlink()

    def compile(self, packages: Iterable[Package]) -> None:
        """pip would do it on one core. A file that does not compile is one that nothing imports."""
        sources = (f"{p.info.parent}/{n}" for p in packages for n in p.files if n.endswith(".py"))
        command = [self.interpreter.program, "-I", "-W", "ignore", "-c", _COMPILE]
        self._run(command, "compiling", json.dumps(list(sources)).encode())

    def install_alone(self, pins: Iterable[Pin]) -> None:
        """Without what they depend on, and whether or not their versions are there already."""

        def call_of(pin: Pin) -> tuple[tuple[str, ...], bool, bool]:
            # With one hash, pip wants one for every line.
            return pin.index, bool(pin.hashes), bool(pin.build_options)

        for _, alike in groupby(sorted(pins, key=call_of), key=call_of):
            self._install(list(alike), (), "--no-deps", "--force-reinstall")

    def resolve(self, pins: Sequence[Pin], limits: Collection[Pin]) -> None:
        """With what they depend on. pip keeps each installed package for as long as it fits."""
        self._install(pins, limits)

    def versions_of(self, pin: Pin) -> list[str]:
        """Those that its indexes offer and it allows, newest first. Empty if none answers."""
        lines = (line for line in (*pin.index, *pin.access) if line != "--prefer-binary")
        options = [word for line in lines for word in shlex.split(line)]
        options += ["--pre"] * bool(SpecifierSet(pin.specifier).prereleases)  # such as a nightly
        try:
            said = self._pip(
                ["index", "versions", *options, pin.name], f"looking up {pin.name}", b""
            )
        except TimedOutError:
            raise
        except CaseError:
            return []
        listed = re.search(r"Available versions: (.*)", said.decode())
        return listed[1].strip().split(", ") if listed else []

    def _install(self, pins: Sequence[Pin], limits: Collection[Pin], *flags: str) -> None:
        if any(pin.build_options for pin in pins):
            flags += ("--no-cache-dir",)  # pip would reuse a wheel that other options have built
        local = {pin: path for pin in pins if (path := local_path(pin.source, self.root))}
        # In a file, as only there can a line have options, and no other user sees a password.
        options = [line for pin in (*pins, *limits) for line in (*pin.index, *pin.access)]
        lines = [_line(pin) for pin in pins if pin not in local or pin.build_options]
        with tempfile.TemporaryDirectory() as folder, _without_build_products(local.values()):
            page, constraints, requirements = (
                Path(folder, n) for n in ("a.html", "b.txt", "c.txt")
            )
            if links := [link for pin in (*pins, *limits) for link in pin.links]:
                page.write_text("".join(f'<a href="{html.escape(url)}"></a>\n' for url in links))
                options.append(f"--find-links {page.as_uri()}")
            constraints.write_text("".join(f"{pin.name}{pin.specifier}\n" for pin in limits))
            requirements.write_text(
                "\n".join([*dict.fromkeys(options), *lines]), encoding="utf-8-sig"
            )
            self._pip(
                [
                    *("install", "--no-user", "--no-compile", "--no-warn-conflicts", *flags),
                    *("--no-warn-script-location", "-c", str(constraints), "-r", str(requirements)),
                    *(pin.source for pin in local if not pin.build_options),
                ],
                installing(pins),
            )

    def _pip(self, arguments: list[str], doing: str, stdin: bytes | None = None) -> bytes:
        python = str(self.layer / "bin/python")
        command = [sys.executable, "-P", "-m", "pip", "--python", python, "--no-input"]
        return self._run(
            [*command, "--disable-pip-version-check", *arguments], f"pip, {doing},", stdin
        )

    def _run(self, command: list[str], doing: str, stdin: bytes | None = None) -> bytes:
        env = {name: value for name, value in self.env.items() if name not in _NOT_FOR_PIP}
        return run_tool(
            command, cwd=self.root, env=env, doing=doing, timeout=self.timeout, stdin=stdin
        )


def installing(pins: Sequence[Pin]) -> str:
    more = f" and {len(pins) - 5} more" if len(pins) > 5 else ""
    return f"installing {' '.join(map(str, pins[:5]))}{more}"


def _line(pin: Pin) -> str:
    # pip 23 refuses a named requirement whose URL has no host.
    written = str(pin).replace("+file:///", "+file://localhost/")
    hashes = (f"--hash={digest}" for digest in pin.hashes)
    return f"{written} {shlex.join([*pin.build_options, *hashes])}"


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
