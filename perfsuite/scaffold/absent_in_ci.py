"""Which of a project's files a fresh clone will not have."""

import os
from collections.abc import Iterable
from pathlib import Path

from perfsuite.base.log import log
from perfsuite.environments.git import ask_git


def warn_of_absent(files: Iterable[Path], top: Path) -> None:
    if ask_git(top, "rev-parse", "--git-dir") is None:
        return
    for path in files:
        if why := _why_absent(path, top):
            log.warning(f"CI will not have {os.path.relpath(path)}{why}")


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
