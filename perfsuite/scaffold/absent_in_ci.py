"""Which of a project's files a fresh clone will not have."""

import os
from collections.abc import Iterable
from pathlib import Path

from perfsuite.base.log import log
from perfsuite.environments.git import ask_git
from perfsuite.environments.sources_of_data import as_build_line, find_command


def warn_of_absent(files: Iterable[Path], top: Path) -> None:
    if ask_git(top, "rev-parse", "--git-dir") is None:
        return
    for path in files:
        if why := _why_absent(path, top):
            log.warning(f"CI will not have {os.path.relpath(path)}{why}")


def propose_build(files: Iterable[Path], root: Path, top: Path) -> str | None:
    """The `build` line with which each side would make its own copy of an ignored model."""
    for path in filter(lambda path: path.is_relative_to(top), files):
        name = path.relative_to(top)
        ignored = (n for n in (*reversed(name.parents[:-1]), name) if _is_ignored(top, n))
        outermost = next(ignored, None)
        if outermost and (command := find_command(top, root, str(name), str(outermost))):
            line = as_build_line(command)
            log.warning(f"so that each side gets its own {name}, add {line} to [defaults]")
            return line
    return None


def _is_ignored(top: Path, name: Path) -> bool:
    return ask_git(top, "check-ignore", "--", str(name)) is not None


def _why_absent(path: Path, top: Path) -> str | None:
    remedy = "Commit it, with Git LFS if it is large, or add a step that fetches it."
    real = path.resolve()
    if not real.is_relative_to(top.resolve()):
        return f", which lies outside the repository. {remedy}"
    folder = next(each for each in real.parents if each.is_dir())
    if any(ask_git(folder, "check-ignore", "--", str(each)) for each in {path, real}):
        return f", as git ignores it. {remedy}"
    home = ask_git(folder, "rev-parse", "--show-toplevel")
    if home is None or Path(home).resolve() == top.resolve():
        return None
    if ask_git(folder, "rev-parse", "--show-superproject-working-tree"):
        return " unless its submodule is public: a workflow's token reads only its own repository."
    return f", which lies in a repository that is no submodule. {remedy}"
