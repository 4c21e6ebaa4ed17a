"""Which of a project's files give the path of ignored data, and the command that would make it."""

import ast
import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from perfsuite.environments.file_kinds import is_bystander, is_dockerfile
from perfsuite.environments.git import list_paths
from perfsuite.environments.script_text import expanded, instructions, text_of

_WORD = re.compile(r"""[^\s"'`=:,;|&<>()\[\]]+""")
_MAKEFILE = re.compile(r"(GNUm|[Mm])akefile|.*\.mk|[Jj]ustfile")
# In these, a bare word such as `models` is a path. In other languages it is a variable.
_LIKE_A_SHELL = re.compile(r".*\.(sh|bash|zsh|ps1|bat|lock|dvc|ya?ml)|[^.]*")
_SETTINGS_OF_TOOLS = ("pyproject.toml", "setup.cfg")
_CHECKSUM_OR_URL = re.compile(r"[0-9a-fA-F]{32}|://")
_REMOVAL = re.compile(r"(?m)(\brm|\$\(RM\)) [^;&|\n]*")
_RUNNERS = {".py": "python", ".sh": "bash", ".bash": "bash"}

# The paths that a text gives, as their parts, under each part.
Paths = Mapping[str, Collection[tuple[str, ...]]]


def read_parts(path: Path) -> set[str]:
    """The file's text without its comments, in the parts that do something by themselves.

    That is each rule of a Makefile and each instruction of a Dockerfile, and else the whole.
    """
    if path.name in _SETTINGS_OF_TOOLS or not (text := text_of(path)):
        return set()
    if path.suffix == ".html" or (path.suffix == ".txt" and not _CHECKSUM_OR_URL.search(text)):
        return set()  # prose
    if path.suffix == ".py":
        return {_without_comments(text)}
    text = _REMOVAL.sub("", re.sub(r"(?m)(^|\s)#.*", "", text))
    if _MAKEFILE.fullmatch(path.name) or is_dockerfile(path.name):
        parts = (part for part in instructions(expanded(text)) if not part.startswith(".PHONY"))
        return {
            part.strip() for part in parts if not re.match(r"(COPY|VOLUME) |\S+ *[:?+]?=", part)
        }
    return {re.sub(r"\s*\n", "\n", text).strip()}


def paths_in(parts: Iterable[str], name: str) -> Paths:
    """`name` is the file's own, which counts too, as in model.onnx.sha256."""
    file = PurePosixPath(name)
    words = [f"./{file.stem}"] if "." in file.stem or file.suffix == ".dvc" else []
    is_like_a_shell = any(kind.fullmatch(file.name) for kind in (_LIKE_A_SHELL, _MAKEFILE))
    for part in parts:
        if file.suffix == ".py":
            words += _words_in_python(part)
        elif is_like_a_shell or is_dockerfile(file.name):
            words += _WORD.findall(part)
        else:
            words += _path_like(part) + re.findall(r"""["']([\w.-]+)["'](?!\s*:)""", part)
    found = defaultdict(set)
    for word in words:
        steps = word.replace("\\", "/").lstrip("*").split("/")
        path = tuple(step for step in steps if step not in ("", ".", ".."))
        for step in path:
            found[step].add(path)
    return found


def gives_path(paths: Paths, data: str, outermost: str, starts: Sequence[PurePosixPath]) -> bool:
    """Whether the data's path is among them, or that of an ignored folder that it is in.

    `starts` are the folders in which a relative path may begin.
    """
    file, folder = PurePosixPath(data), PurePosixPath(outermost)
    for target in (file, *(each for each in file.parents if each.is_relative_to(folder))):
        known = {part for start in starts if target.is_relative_to(start) for part in start.parts}
        for path in paths.get(target.name, ()):
            written = path[: path.index(target.name) + 1]
            shared = min(len(written), len(target.parts))
            agrees = all(map(_may_be, written[-shared:], target.parts[-shared:]))
            # A program may join the folders to the name.
            if agrees and all(part in known or part in paths for part in target.parts[:-shared]):
                return True
    return False


def build_line(top: Path, root: Path, data: str, outermost: str, *, first: str) -> str:
    """The matrix's line that makes the data. `first` is a file that is known to give its path."""
    command = _command(top, root, first, data) or find_command(top, root, data, outermost)
    return as_build_line(command or f"COMMAND THAT MAKES {os.path.relpath(top / data, root)}")


def as_build_line(command: str) -> str:
    return f"build = {json.dumps(command, ensure_ascii=False)}"


def find_command(top: Path, root: Path, data: str, outermost: str) -> str | None:
    """The command of a script, a Makefile or DVC that names the data and seems to fetch it."""
    start = PurePosixPath(root.relative_to(top))
    found = []
    for name in list_paths(top, "ls-files", "-z", "-c", "-o", "--exclude-standard"):
        if not is_bystander(name) and (command := _command(top, root, name, data)):
            parts = read_parts(top / name)
            if gives_path(
                paths_in(parts, name), data, outermost, [PurePosixPath(name).parent, start]
            ):
                makes = r"(?i)dvc|download|fetch|curl|wget|urlretrieve|export|convert|save|://"
                found += [command] if re.search(makes, " ".join([name, *parts])) else []
    return min(
        found, key=lambda each: (not re.search("dvc|download|fetch", each), each), default=None
    )


def _command(top: Path, root: Path, name: str, data: str) -> str | None:
    """A build starts in the matrix's folder, and a script usually expects the top."""
    file = PurePosixPath(name)
    if file.name == "dvc.lock" or file.suffix == ".dvc":
        words = ["dvc", "pull"]
    elif _MAKEFILE.fullmatch(file.name) and (target := _target(top / name, data)):
        words = ["make", *["-C", str(file.parent)] * bool(file.parent.parts), target]
    elif file.suffix in _RUNNERS:
        words = [_RUNNERS[file.suffix], name]
    else:
        return None
    to_top = shlex.quote(os.path.relpath(top, root))
    return f"cd {to_top} && " * (root != top) + shlex.join(words)


def _target(makefile: Path, data: str) -> str | None:
    names = PurePosixPath(data).parts
    rules = (rule for rule in read_parts(makefile) if not {*names}.isdisjoint(paths_in([rule], "")))
    # The rule that makes the file comes before those that need it.
    heads = sorted(
        (rule.partition(":")[0] for rule in rules), key=lambda h: (names[-1] not in h, h)
    )
    return next((head.split()[0] for head in heads if head.strip()), None)


def _may_be(written: str, part: str) -> bool:
    return bool(re.search(r"[${%]", written)) or fnmatchcase(part, written)


def _path_like(text: str) -> list[str]:
    return [word for word in _WORD.findall(text) if re.search(r"/|\w\.\w", word)]


def _without_comments(source: str) -> str:
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return source
    for node in ast.walk(module):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Constant(None)  # a docstring
    return ast.unparse(module)


def _words_in_python(source: str) -> Iterator[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):  # perhaps for a newer Python
        yield from _path_like(source)
        return
    keys = {node.slice for node in nodes if isinstance(node, ast.Subscript)}
    keys |= {key for node in nodes if isinstance(node, ast.Dict) for key in node.keys if key}
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from (
                _path_like(node.value) if node in keys else [node.value, *_path_like(node.value)]
            )
