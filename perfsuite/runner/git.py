"""Asks git, without ever writing to the user's repository."""

import os
import subprocess
from pathlib import Path


def ask_git(folder: Path, *arguments: str) -> str | None:
    """Git's output, or None if it fails or is not installed."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env={**os.environ, "GIT_OPTIONAL_LOCKS": "0"},  # or `status` refreshes the index
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError:
        return None
    return os.fsdecode(done.stdout).removesuffix("\n") if done.returncode == 0 else None
