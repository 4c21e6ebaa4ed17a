"""What a pip requirement names, and where it comes from."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from perfsuite.base.files import digest_files
from perfsuite.environments.git import run_remote_git
from perfsuite.errors import CaseError
from perfsuite.host.programs import TimedOutError

_BUILD_PRODUCTS = ("build", "dist", "__pycache__")
_NAMED_URL = re.compile(r"[\w.-]+\s*(?:\[[^\]]*\])?\s*@\s*(\S+)")
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")


def package_name(requirement: str) -> str:
    """Canonical. A folder or URL that does not tell it stands for itself."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

    source = None if _NAMED_URL.match(requirement.strip()) else location(requirement)
    try:
        if source is None:
            return canonicalize_name(Requirement(requirement).name)
        if egg := re.search(r"[#&]egg=([\w.-]+)", source):
            return canonicalize_name(egg[1])
        file = unquote(source.partition("#")[0].rpartition("/")[2])
        return (parse_wheel_filename if file.endswith(".whl") else parse_sdist_filename)(file)[0]
    except ValueError:
        return requirement


def location(requirement: str) -> str | None:
    """Its URL or path. None for one that an index serves."""
    if named := _NAMED_URL.match(requirement.strip()):
        return named[1]
    source = re.sub(r"\[[^\]/]*\]$", "", requirement.partition(";")[0].strip())
    return source if "/" in source or source.startswith(".") or source.endswith(_ARCHIVES) else None


def local_path(requirement: str, root: Path) -> Path | None:
    source = location(requirement)
    if source and source.startswith("file:"):
        return root / unquote(urlsplit(source).path)
    return root / source if source and "://" not in source else None


def branch_commit(requirement: str, root: Path, timeout: float) -> str | None:
    """What a git URL's branch or tag stands for now, as it can move under the same name."""
    source = location(requirement) or ""
    if not source.startswith("git+"):
        return None
    url = urlsplit(source.removeprefix("git+"))
    path_part, _, ref = url.path.partition("@")
    if re.fullmatch("[0-9a-f]{40,}", ref):
        return ref
    address = f"{url.scheme}://{url.netloc}{path_part}"
    try:
        return run_remote_git(root, "ls-remote", "--", address, ref or "HEAD", timeout=timeout)
    except TimedOutError:
        raise
    except CaseError:
        return None  # pip will say why, or has other credentials


def local_content(path: Path) -> str | None:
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
