"""Reads the user's repository, without ever writing to its tree or index."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from perfsuite.errors import UsageError, suggest
from perfsuite.host.programs import run_tool

# Nobody is there to answer git, its credential manager or ssh.
NO_QUESTIONS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
}


def outside_hooks() -> dict[str, str]:
    """This process's variables, less those by which a git hook is tied to its repository."""
    if not any(name.startswith("GIT_") for name in os.environ):
        return dict(os.environ)
    return {name: value for name, value in os.environ.items() if name not in _local_variables()}


@cache
def _local_variables() -> set[str]:
    try:
        names = subprocess.check_output(["git", "rev-parse", "--local-env-vars"], text=True).split()
    except (OSError, subprocess.CalledProcessError):
        return set()
    return {name for name in names if not name.startswith("GIT_CONFIG_")}  # the user's settings


def _variables(more: Mapping[str, str] | None) -> dict[str, str]:
    # With optional locks, `status` refreshes the index.
    return {**outside_hooks(), **NO_QUESTIONS, "GIT_OPTIONAL_LOCKS": "0", **(more or {})}


def run_remote_git(
    folder: Path,
    *arguments: str,
    timeout: float,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
) -> str:
    """Run a command that may reach another host, and so may hang. Raises CaseError."""
    output = run_tool(
        ["git", *arguments],
        cwd=folder,
        env=_variables(env),
        doing=f"git, in {folder},",
        timeout=timeout,
        stdin=os.fsencode(stdin),
    )
    return os.fsdecode(output).removesuffix("\n")


def run_git(folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> str:
    """Run a command that needs nothing but this machine."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env=_variables(env),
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


def find_commit(repository: Path, ref: str) -> str | None:
    return ask_git(repository, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")


def resolve_commit(repository: Path, ref: str) -> str:
    if commit := find_commit(repository, ref):
        return commit
    problem = f"{ref!r} is neither a commit in {repository} nor a results file."
    if find_commit(repository, f"origin/{ref}"):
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
