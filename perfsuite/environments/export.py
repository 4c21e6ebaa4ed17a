"""Writes a commit's files as a clone would have them. The user's repository is only read."""

import contextlib
import json
import os
import shutil
from pathlib import Path

from perfsuite.base.files import is_lfs_pointer
from perfsuite.environments.changes import untracked_files
from perfsuite.environments.git import ask_git, list_paths, run_git, run_remote_git
from perfsuite.environments.lending import Lender, copy_file
from perfsuite.errors import CaseError, UsageError
from perfsuite.results.read import Warn

SUBMODULE_MODE = "160000"

_WHOLE_INDEX = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
_CONFIG = """
[include]
path = {users_config}
[core]
bare = false
fsmonitor = false
sparseCheckout = false
splitIndex = false
"""


def export_commit(repository: Path, commit: str, folder: Path, warn: Warn, timeout: float) -> None:
    """`timeout` limits each wait for a host that has submodules, LFS files or missing objects."""
    _borrow_history(repository, commit, folder)
    _write_files(repository, commit, folder, repository, warn, timeout)


def copy_working_tree(repository: Path, folder: Path, lender: Lender) -> None:
    """Copy what git tracks, and lend what it would add, which may be of any size.

    A link to a tracked file would change that file's status, and make the user's git read it again.
    """
    if commit := ask_git(repository, "rev-parse", "--verify", "HEAD"):
        _borrow_history(repository, commit, folder)
        run_git(folder, "read-tree", commit)
    else:
        _create_repository(folder, like=repository)
    tracked = set(list_paths(repository, "ls-files", "-z"))
    for name in (*tracked, *untracked_files(repository, lender.cache)):
        source, target = repository / name, folder / name
        if source.is_symlink():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target, follow_symlinks=False)
        elif (source / ".git").exists():
            copy_working_tree(source, target, lender)
        elif source.is_file() and name in tracked:
            copy_file(source, target)
        elif source.is_file():
            lender.lend(source, target)
    lender.unlink_external_data(folder)


def repoint_links(top: Path, working_tree: Path) -> None:
    """Links that leave the repository, or name it absolutely, were made for the user's folder."""
    for link in [path for path in top.rglob("*") if path.is_symlink()]:
        target = link_target(link.relative_to(top), link.readlink(), top, working_tree)
        if Path(os.path.normpath(link.parent / link.readlink())) != target:
            link.unlink()
            link.symlink_to(target)


def link_target(link: Path, written: Path, top: Path, working_tree: Path) -> Path:
    """Where a link leads in the user's tree, or that place's counterpart under `top`."""
    target = Path(os.path.normpath(working_tree / link.parent / written))
    return top / target.relative_to(working_tree) if target.is_relative_to(working_tree) else target


def link_neighbours(top: Path, working_tree: Path) -> None:
    """So that a path such as ../models leads where it does from the user's tree."""
    with contextlib.suppress(PermissionError):
        for neighbour in working_tree.parent.iterdir():
            if not os.path.lexists(top.parent / neighbour.name):
                (top.parent / neighbour.name).symlink_to(neighbour)


def _borrow_history(repository: Path, commit: str, folder: Path) -> None:
    """Make `folder` a repository at `commit`, as builds and version tools ask git."""
    common = _common_folder(repository)
    _create_repository(folder, like=repository)
    own = folder / ".git"
    (own / "objects/info/alternates").write_bytes(bytes(common / "objects") + b"\n")
    refs = run_git(repository, "for-each-ref", "--format=%(objectname) %(refname)")
    (own / "packed-refs").write_bytes(os.fsencode(refs and f"{refs}\n"))
    (own / "HEAD").write_text(f"{commit}\n")
    if (common / "shallow").exists():
        shutil.copy(common / "shallow", own)
    _include_config(folder, common)


def _create_repository(folder: Path, *, like: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    hashes = ask_git(like, "config", "extensions.objectFormat") or "sha1"
    formats = {"GIT_DEFAULT_HASH": hashes, "GIT_DEFAULT_REF_FORMAT": "files"}
    run_git(folder, "init", "--quiet", "--template=", env=formats)


def _include_config(folder: Path, users: Path) -> None:
    """For the user's remotes, credentials and filters."""
    quoted = json.dumps(str(users / "config"), ensure_ascii=False)
    with (folder / ".git/config").open("ab") as config:
        config.write(os.fsencode(_CONFIG.format(users_config=quoted)))


def _common_folder(repository: Path) -> Path:
    return (repository / run_git(repository, "rev-parse", "--git-common-dir")).resolve()


def _write_files(
    source: Path, commit: str, folder: Path, users: Path, warn: Warn, timeout: float
) -> None:
    """Through `source`, so that its filters apply. `users` is the folder in the working tree."""

    def through_index(*arguments: str, stdin: str = "", **variables: str) -> None:
        env = {"GIT_INDEX_FILE": str(folder / ".git/index"), "GIT_LFS_SKIP_DOWNLOAD_ERRORS": "1"}
        env |= variables
        run_remote_git(source, *_WHOLE_INDEX, *arguments, env=env, stdin=stdin, timeout=timeout)

    write = ("checkout-index", "--force", f"--prefix={folder}/")
    through_index("read-tree", commit)
    through_index(*write, "--all")
    in_lfs = list_paths(folder, "ls-files", "-z", "--", ":(attr:filter=lfs)")
    # What the user has left as a pointer is not needed, and may be huge.
    if wanted := [
        n for n in in_lfs if is_lfs_pointer(folder / n) and not is_lfs_pointer(users / n)
    ]:
        with contextlib.suppress(
            CaseError
        ):  # git-lfs is missing or hangs, which the warning covers
            listed = "\0".join(wanted)
            through_index(
                *_lfs_on(source), *write, "-z", "--stdin", stdin=listed, GIT_LFS_SKIP_SMUDGE=""
            )
        if left := [name for name in wanted if is_lfs_pointer(folder / name)]:
            warn(
                f"{left[0]} is an LFS pointer at {commit[:8]}. Run `git lfs fetch origin {commit}`"
            )
    for entry in list_paths(source, "ls-tree", "-r", "-z", commit):
        facts, _, name = entry.partition("\t")
        mode, _, pinned = facts.split()
        if mode == SUBMODULE_MODE:
            _write_submodule(source, name, pinned, folder, users / name, warn, timeout)


def _lfs_on(repository: Path) -> list[str]:
    """Settings that undo each way of telling LFS to leave pointers."""
    settings = {"lfs.fetchinclude": "", "lfs.fetchexclude": ""}
    for key in ("filter.lfs.process", "filter.lfs.smudge"):
        if command := ask_git(repository, "config", key):
            settings[key] = command.replace(" --skip", "")
    if len(settings) == 2:
        settings["filter.lfs.process"] = "git-lfs filter-process"
    return [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]


def _write_submodule(
    source: Path, name: str, pinned: str, folder: Path, users: Path, warn: Warn, timeout: float
) -> None:
    if users.is_dir() and not any(users.iterdir()):
        return  # the user does without it
    if (users / ".git").exists() and ask_git(users, "cat-file", "-e", pinned) is not None:
        export_commit(users, pinned, folder / name, warn, timeout)
        return
    try:
        _fetch_submodule(source, name, pinned, folder, users, timeout)
    except (UsageError, CaseError) as error:
        warn(f"submodule {name} is empty, as {pinned[:8]} cannot be fetched: {error}")
    else:
        _write_files(folder / name, pinned, folder / name, users, warn, timeout)


def _fetch_submodule(
    source: Path, name: str, pinned: str, folder: Path, users: Path, timeout: float
) -> None:
    """For one that was cloned without history, or has been removed since."""
    target = folder / name
    paths = list_paths(folder, "config", "-z", "-f", ".gitmodules", "--get-regexp", r"\.path$")
    keys = [each.partition(".path\n")[0] for each in paths if each.endswith(f"\n{name}")]
    if not keys:
        raise UsageError(".gitmodules does not list it")
    run_git(folder, "submodule", "init", "--", name)  # resolves a relative URL
    url = run_git(folder, "config", f"{keys[0]}.url")
    kept = _common_folder(source) / "modules" / keys[0].removeprefix("submodule.")
    if (users / ".git").exists():
        kept = _common_folder(users)
    _create_repository(target, like=source)
    run_git(target, "remote", "add", "--", "origin", url)
    _include_config(target, kept)
    fetch = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--depth=1", "--")
    if ask_git(target, *fetch, str(kept), pinned) is None:
        run_remote_git(target, *fetch, url, pinned, timeout=timeout)
    (target / ".git/HEAD").write_text(f"{pinned}\n")
