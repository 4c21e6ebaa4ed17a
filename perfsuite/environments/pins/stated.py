"""The versions that a file states, where perfsuite cannot install from it, as from a Dockerfile.

The formats are many, so this looks for any name that is followed by a version.
"""

import re
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from perfsuite.environments.file_kinds import is_dockerfile
from perfsuite.environments.pins.files import USUAL_FILES
from perfsuite.environments.script_text import expanded, instructions, text_of

PYTHON = "python"
ANY_VERSION = ""

_ONLY_A_VERSION = (".python-version", ".python-versions")
_OTHER_FILES = (
    *_ONLY_A_VERSION,
    *("runtime.txt", ".tool-versions", "*mise.toml", "pixi.toml", "*.lock", "*.nix", "*.def"),
    *("*environment*.y*ml", "*conda*.y*ml", "env*.y*ml", "meta.yaml", "recipe.yaml", "cog.yaml"),
    *("bentofile.y*ml", "*compose*.y*ml", "*requirements*.in", "requirements/*.in", "conda*.txt"),
    *("*requirements*.pip", "spec-file.txt", "*install*.sh", "setup*.sh"),
)
_VERSION = r"v?\d[\w.*+!]*"
_TERM = rf"(?:[<>=!~]=?=?|\^) *{_VERSION}"
_NAMED = re.compile(
    rf"""(?<![\w.-])([A-Za-z][\w.-]*?)(?:\[[\w, -]*\])?["']? *"""
    rf"""(?:(?:= *\{{? *(?:version *= *)?["'])?({_TERM}(?: *, *{_TERM})*)"""
    rf"""|(?:= *\{{? *(?:version *= *)?["']|[-:@ ] *["']?)({_VERSION}))"""
)
_IN_A_TABLE = re.compile(
    r"""name *[:=] *["']?([\w.-]+)["']?,?\s+version *[:=] *["']?(\d[\w.+!]*)"""
)
_PYTHON_PROGRAM = re.compile(r"(?<![a-z])(?:python|py)[-_]?(?:version\W+)?(3\.\d+)", re.IGNORECASE)
_INSTALL = re.compile(
    r"\b(?:pip3?|conda|mamba|micromamba|pixi|uv|poetry) +(?:install|add)\b([^;&|\n]*)"
)
_LIST_ITEM = re.compile(r"(?m)^ *- *['\"]?(\w[\w.-]*)['\"]? *$")
# conda's names and images' names, where they are not pip's.
_ALIASES = re.compile(r"^py(?=[t]orch$)|-(base|cpu|gpu|mkl)$")


def is_dependency_file(name: str) -> bool:
    path = PurePosixPath(name)
    is_known = any(path.match(each) for each in (*USUAL_FILES, *_OTHER_FILES))
    return is_dockerfile(path.name) or (is_known and not _is_of_another_language(path.name))


def stated_versions(path: Path, *, pins_are_applied: bool = False) -> dict[str, set[str]]:
    """The specifiers that the file gives each name. Python's are of its minor version.

    Of a file whose pins are applied, only pixi's tables are left to state any.
    """
    text = expanded(re.sub(r"(?m)(^|\s)#.*", "", text_of(path)))
    if pins_are_applied:
        text = "".join(re.findall(r"(?ms)^\[tool\.pixi.*?(?=^\[|\Z)", text))
    if path.name in _ONLY_A_VERSION:
        return {PYTHON: {f"=={minor}.*" for minor in re.findall(r"(?<![\d.])3\.\d+", text)}}
    found: dict[str, set[str]] = defaultdict(set)
    pairs = [(name, terms or f"={bare}") for name, terms, bare in _NAMED.findall(text)]
    pairs += [(name, f"=={version}") for name, version in _IN_A_TABLE.findall(text)]
    pairs += [(PYTHON, f"={minor}") for minor in _PYTHON_PROGRAM.findall(text)]
    for name, terms in pairs:
        for known in _names(name):
            found[known].add(_specifier(terms, is_python=known == PYTHON))
    installs = (words for part in instructions(text) for words in _INSTALL.findall(part))
    for name in (
        *re.findall(r"""(?<=[\s"'])[A-Za-z][\w.-]*""", " ".join(installs)),
        *_LIST_ITEM.findall(text),
    ):
        for known in _names(name):
            found[known] = found[known] or {ANY_VERSION}
    return dict(found)


def _names(written: str) -> set[str]:
    name = canonicalize_name(written)
    return {name, _ALIASES.sub("", name)}


def _specifier(terms: str, *, is_python: bool) -> str:
    """As a standard one. To conda and to an image's tag, 2.1 is any 2.1."""
    standard = []
    for operator, version in re.findall(r"([<>=!~^]+) *v?([\w.*+!]+)", terms):
        if operator in ("=", "^") or (is_python and operator == "=="):
            release = re.findall(r"\d+", re.split(r"[^\d.]", version)[0])[
                : 2 if is_python else None
            ]
            standard.append(f"=={'.'.join(release)}.*")
        else:
            standard.append(operator + version)
    return ",".join(standard)


def _is_of_another_language(name: str) -> bool:
    return any(
        fnmatch(name, f"{tool}*.lock") for tool in ("Cargo", "yarn", "bun", "Gemfile", "dvc")
    )
