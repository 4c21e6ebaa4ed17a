"""Reads the user's repository, without ever writing to its tree or index."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from perfsuite.errors import UsageError, suggest

_SUBMODULE_MODE = "160000"


def run_git(folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            # Without this, `status` refreshes the index.
            env={**os.environ, "GIT_OPTIONAL_LOCKS": "0", **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        raise UsageError(f"cannot run git: {error.strerror}") from error
    if done.returncode:
        raise UsageError(f"git, in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def ask_git(folder: Path, *arguments: str) -> str | None:
    """Git's output, or None if it fails or is not installed."""
    try:
        return run_git(folder, *arguments)
    except UsageError:
        return None


def list_paths(folder: Path, *arguments: str) -> list[str]:
    """The entries of a listing that git is asked to end with NUL, by `-z`."""
    return [entry for entry in run_git(folder, *arguments).split("\0") if entry]


def resolve_commit(repository: Path, ref: str) -> str:
    def lookup(name: str) -> str | None:
        return ask_git(
            repository, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"
        )

    if commit := lookup(ref):
        return commit
    problem = f"{ref!r} is neither a commit in {repository} nor a results file."
    if lookup(f"origin/{ref}"):
        raise UsageError(f"{problem} Did you mean 'origin/{ref}'?")
    if ask_git(repository, "rev-parse", "--is-shallow-repository") == "true":
        raise UsageError(
            f"{problem} This is a shallow clone. Run `{_fetch_command(repository, ref)}`, "
            "or give actions/checkout `fetch-depth: 0`."
        )
    refs = run_git(repository, "for-each-ref", "--format=%(refname:short)").splitlines()
    raise UsageError(f"{problem} {suggest(ref, refs) if refs else 'It has no commit yet.'}")


def _fetch_command(repository: Path, ref: str) -> str:
    command = "git fetch --unshallow origin"
    name = re.split("[~^]", ref)[0]
    if re.fullmatch("[0-9a-f]{7,}", name) or ask_git(repository, "rev-parse", "--verify", name):
        return command  # only history is missing
    local = f"refs/remotes/{name}" if name.startswith("origin/") else name
    return f"{command} {shlex.quote(name.removeprefix('origin/') + ':' + local)}"


def export_commit(repository: Path, commit: str, folder: Path, warn: Callable[[str], None]) -> None:
    """Write a commit's files, through an index of our own so that filters such as LFS apply."""
    folder.mkdir(parents=True, exist_ok=True)
    index = folder / ".perfsuite-index"
    settings = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
    for command in (("read-tree", commit), ("checkout-index", "--all", f"--prefix={folder}/")):
        run_git(repository, *settings, *command, env={"GIT_INDEX_FILE": str(index)})
    index.unlink()
    for entry in list_paths(repository, "ls-tree", "-r", "-z", commit):
        facts, _, name = entry.partition("\t")
        mode, _, pinned = facts.split()
        if mode != _SUBMODULE_MODE:
            continue
        inner = repository / name
        if (inner / ".git").exists() and ask_git(inner, "cat-file", "-e", pinned) is not None:
            export_commit(inner, pinned, folder / name, warn)
        else:
            warn(f"submodule {name} is empty at {commit[:8]}: {pinned[:8]} has not been fetched")


def copy_working_tree(repository: Path, folder: Path) -> None:
    """Copy what git tracks or would add."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in set(list_paths(repository, "ls-files", "-z", "-c", "-o", "--exclude-standard")):
        source, target = repository / name, folder / name
        if source.is_symlink() or source.is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target, follow_symlinks=False)
        elif (source / ".git").exists():
            copy_working_tree(source, target)
