"""What a case's code could import or open on a path that its first calls do not take."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath

from perfsuite.environments.file_kinds import is_prose

_RUNS_ANY_MODULE = frozenset(
    {
        *("import_module", "__import__", "resolve_name", "spec_from_file_location"),
        *("run_path", "run_module", "exec", "entry_points"),
    }
)
_PLACEHOLDER = re.compile(r"\{[^}]*\}|%[-\w.()]*?[sdif]|^(?=\.\w)")
_HAS_A_PART_OF_A_NAME = re.compile(r"\.\w+$|^\w+[-_.]\*$")


@dataclass
class Mentions:
    modules: set[str] = field(default_factory=set)  # each part of a dotted name
    names: set[str] = field(default_factory=set)  # of files or folders
    patterns: set[str] = field(default_factory=set)  # for names that are put together
    runs_any_module: bool = False

    def add_text(self, text: str) -> None:
        name = re.split(r"[/\\]", text.rstrip("/"))[-1]
        self.names.add(name)
        pattern = _PLACEHOLDER.sub("*", name)
        if "*" in pattern and _HAS_A_PART_OF_A_NAME.search(pattern):
            self.patterns.add(pattern)
        if "/" in text and pattern != name:  # any file in that folder
            self.names.add(text.rpartition("/")[0].rpartition("/")[2])

    def add(self, other: "Mentions") -> None:
        self.modules |= other.modules
        self.names |= other.names
        self.patterns |= other.patterns
        self.runs_any_module |= other.runs_any_module

    def covers(self, file: str) -> bool:
        path = PurePosixPath(file)
        module = _module_of(path)
        if module and (self.runs_any_module or module in self.modules):
            return True
        is_named = not self.names.isdisjoint(path.parts)
        return is_named or any(fnmatchcase(path.name, each) for each in self.patterns)


class Sources:
    """Finds what a tree's Python files mention. It reads each file at most once."""

    def __init__(self, top: Path, files: Iterable[str]) -> None:
        self._by_module: dict[str | None, list[str]] = defaultdict(list)
        for file in files:
            if file.endswith(".py"):
                self._by_module[_module_of(PurePosixPath(file))].append(file)
        self._read = cache(lambda file: _mentions_in(top / file))

    def may_use(self, loaded: Sequence[str], options: object, files: Iterable[str]) -> list[str]:
        """List the `files` that code could come to use, which has `loaded` these so far.

        Somewhere, a large library says "docs" or ".md". So prose needs a mention in loaded code.
        """
        near, far = (self.mentions(loaded, options, follows_imports=each) for each in (False, True))
        return [each for each in files if (near if is_prose(each) else far).covers(each)]

    def mentions(
        self, loaded: Iterable[str], options: object, *, follows_imports: bool = True
    ) -> Mentions:
        """Collect what the options, the `loaded` files and all they might import mention."""
        found = Mentions()
        for text in _texts(options):
            found.add_text(text)
            found.modules.update(text.partition(":")[0].split(".") if ":" in text else ())
        seen: set[str] = set()
        waiting = {file for file in loaded if file.endswith(".py")}
        while True:
            if follows_imports:
                waiting |= {file for name in found.modules for file in self._by_module[name]}
            if not (waiting := waiting - seen):
                return found
            seen |= waiting
            for file in waiting:
                found.add(self._read(file))


def _mentions_in(file: Path) -> Mentions:
    found = Mentions()
    try:
        tree = ast.parse(file.read_bytes())
    except FileNotFoundError:
        return found
    except (SyntaxError, ValueError, RecursionError, OSError):  # perhaps for a newer Python
        return Mentions(patterns={"*"})
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(module=str(name)) | ast.alias(name=name):
                found.modules.update(name.split("."))
                found.runs_any_module |= name in _RUNS_ANY_MODULE
            case ast.Name(id=name) | ast.Attribute(attr=name) if name in _RUNS_ANY_MODULE:
                found.runs_any_module = True
            case ast.Constant(value=str(text)):
                found.add_text(text)
            case ast.Constant(value=bytes(raw)):
                found.add_text(raw.decode(errors="replace"))
            case ast.JoinedStr(values=parts):
                found.add_text("".join(map(_as_template, parts)))
    return found


def _as_template(part: ast.expr) -> str:
    return str(part.value) if isinstance(part, ast.Constant) else "{}"


def _module_of(path: PurePosixPath) -> str | None:
    if path.suffix not in (".py", ".pyc", ".so"):
        return None
    return path.parent.name if path.stem == "__init__" else path.name.partition(".")[0]


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
