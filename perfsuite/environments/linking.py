"""Makes a virtual environment out of links to packages that are installed elsewhere."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from perfsuite.environments.interpreter import Interpreter, Package

_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib)$")
_PYTHON = re.compile(r"python[\d.]*t?")
# pip starts a script through sh where the interpreter's path is long or has a space.
_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*\n")
_LONGEST_SHEBANG = 4096


def make_empty_environment(folder: Path, interpreter: Interpreter) -> list[Path]:
    """Returns the files that it made."""
    (folder / interpreter.site).mkdir(parents=True)
    (folder / "bin").mkdir()
    major, minor, *_ = interpreter.version.split(".")
    links = {f"bin/python{end}": interpreter.program for end in ("", major, f"{major}.{minor}")}
    links |= {"lib64": "lib", "pip.conf": str(interpreter.prefix / "pip.conf")}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    (folder / "pyvenv.cfg").write_text(
        f"home = {Path(interpreter.program).parent}\nversion = {interpreter.version}\n"
        "include-system-site-packages = false\n",
        encoding="utf-8",
    )
    return [folder / name for name in (*links, "pyvenv.cfg")]


def link_environment(
    folder: Path, users: Interpreter, layer: Path | None, absent: Collection[str]
) -> None:
    """The user's packages, less the `absent`, and over them those under the prefix `layer`."""
    make_empty_environment(folder, users)
    whole = users.with_layer(layer) if layer else users
    kept = [package for name, package in whole.packages.items() if name not in absent]
    left_out = _paths_of([p for p in whole.copies if p not in kept]) - _paths_of(kept)
    # A library finds its neighbours by `..`, which through a linked folder leads to the user's.
    libraries = (
        f"{p.info.parent}/{name}" for p in kept for name in p.files if _LIBRARY.search(name)
    )
    opened = _with_parents(path.rpartition(os.sep)[0] for path in (*left_out, *libraries))
    _merge(folder / users.site, whole.sites, left_out, opened)
    _link_rest_of_prefix(folder, [*filter(None, [layer]), users.prefix])
    for name, program in _programs(users, layer, kept).items():
        if str(program) not in left_out and not _PYTHON.fullmatch(name):
            is_new = bool(layer and program.is_relative_to(layer))
            _link_program(program, folder / "bin" / name, None if is_new else users)
    # PYTHONPATH, or a .pth file of the user's, may lead back to what was left out.
    sites = ascii([str(site) for site in users.sites])
    (folder / users.site / "zz-perfsuite.pth").write_text(
        f"import sys; sys.path[:] = [p for p in sys.path if p not in {sites}]\n"
    )


def _paths_of(packages: Iterable[Package]) -> set[str]:
    """With their folders, as an empty one that stayed could be imported as a namespace."""
    found: set[str] = set()
    for package in packages:
        site = str(package.info.parent)
        paths = {os.path.normpath(f"{site}/{name}") for name in package.files}
        found |= paths | {p for p in _with_parents(paths) if p.startswith(f"{site}{os.sep}")}
    return found


def _with_parents(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = path.rpartition(os.sep)[0]
    return found


def _merge(
    target: Path, sources: Sequence[Path], left_out: Collection[str], opened: Collection[str]
) -> None:
    """Link the sources' entries into `target`. Of two files with one name, the first wins.

    A folder is linked whole, unless it is one of `opened` or several sources have it.
    """
    entries: dict[str, list[Path]] = defaultdict(list)
    for source in filter(Path.is_dir, sources):
        for path in source.iterdir():
            if str(path) not in left_out:
                entries[path.name].append(path)
    for name, paths in entries.items():
        if paths[0].is_dir() and (len(paths) > 1 or str(paths[0]) in opened):
            (target / name).mkdir(exist_ok=True)
            _merge(target / name, paths, left_out, opened)
        elif not os.path.lexists(target / name):
            (target / name).symlink_to(paths[0])


def _link_rest_of_prefix(folder: Path, prefixes: Sequence[Path]) -> None:
    """Packages keep data in `share`, and conda's keep their libraries in `lib`."""
    ours = ("bin", "lib64", "local", "conda-meta", "pip.conf", "lib/python*")
    left_out = {str(path) for prefix in prefixes for name in ours for path in prefix.glob(name)}
    _merge(folder, prefixes, left_out, {str(prefix / "lib") for prefix in prefixes})


def _programs(
    users: Interpreter, layer: Path | None, kept: Iterable[Package]
) -> Mapping[str, Path]:
    def recorded() -> Iterator[Path]:
        for package in kept:
            names = (name for name in package.files if re.fullmatch(r"(\.\./)+bin/[^/]+", name))
            yield from (Path(os.path.normpath(package.info.parent / name)) for name in names)

    new = layer.glob("bin/*") if layer else ()
    return {
        path.name: path for path in (*recorded(), *users.scripts.glob("*"), *new) if path.is_file()
    }


def _link_program(program: Path, target: Path, written_for: Interpreter | None) -> None:
    """A script that starts the user's interpreter gets a copy that starts this one."""
    start = b""
    if os.access(program, os.R_OK):
        with program.open("rb") as stream:
            start = stream.read(_LONGEST_SHEBANG)
    shebang = found[0] if (found := _SHEBANG.match(start)) else b""
    if b"python" in shebang and (written_for is None or bytes(written_for.prefix) in shebang):
        python = shlex.quote(str(target.with_name("python")))
        header = os.fsencode(f"#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n")
        target.write_bytes(header + program.read_bytes()[len(shebang) :])
        target.chmod(0o755)
    else:
        target.symlink_to(program)
