"""Which files differ between two trees. The account, `--resume` and `merge` all ask here."""

import contextlib
import hashlib
import os
import re
from functools import cache
from pathlib import Path

from perfsuite.base.files import digest_files, digest_value
from perfsuite.environments.file_kinds import is_never_needed
from perfsuite.environments.git import ask_git, list_paths
from perfsuite.results.read import is_results_file

# What perfsuite, pytest and `tee` write while a run goes on, and what xdist sends to a machine.
_BY_A_RUN = re.compile(
    r".*\.(md|html|log|spare|tmp)|(.*/)?(nohup|slurm-\d+)\.out"
    r"|(.*[-_./])?(log|junit|report)([-_.\d][^/]*)?\.(txt|xml)"
    r"|(.*/)?_?pytest/.*"
)
# A larger file is known by its size and by blocks spread over it, as a dataset may be untracked.
_MOST_BYTES_READ = 2**28
_BLOCKS, _BLOCK_BYTES = 256, 2**16


def changed_files(repository: Path, cache_dir: Path, old: str, new: str | None = None) -> list[str]:
    """Between two commits, or a commit and the working tree with the files that git would add."""
    diff = ("diff", "--name-only", "-z", "--no-renames", "--no-relative", old)
    added = [] if new else untracked_files(repository, cache_dir)
    added = [name for name in added if not _is_output(repository / name)]
    return list(dict.fromkeys([*list_paths(repository, *diff, *filter(None, [new]), "--"), *added]))


def untracked_files(repository: Path, cache_dir: Path) -> list[str]:
    """Those that git would add, less any environment or cache that the user has not ignored."""

    @cache
    def is_left_out(name: Path) -> bool:
        path = repository / name
        if not name.parts:
            return False
        return is_left_out(name.parent) or path == cache_dir or is_never_needed(path)

    names = list_paths(repository, "ls-files", "-z", "-o", "--exclude-standard")
    return [name.rstrip("/") for name in names if not is_left_out(Path(name))]


def describe_tree(folder: Path, cache_dir: Path) -> str:
    """A digest that changes with the commit, and with any file that git tracks or would add."""
    commit = ask_git(folder, "rev-parse", "--verify", "HEAD")
    if commit is None:
        return digest_value(None)[:16]
    top = Path(ask_git(folder, "rev-parse", "--show-toplevel") or folder)
    names = (
        name for name in changed_files(top, cache_dir, commit) if not _BY_A_RUN.fullmatch(name)
    )
    return digest_value([commit, {name: _state(top / name, cache_dir) for name in names}])[:16]


def _is_output(path: Path) -> bool:
    """Whether it is a results file, or takes this process's own output."""
    for stream in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(stream), path.stat()):
                return True
    return path.suffix in (".json", ".spare") and path.is_file() and is_results_file(path)


def _state(path: Path, cache_dir: Path) -> str | None:
    if path.is_symlink():
        return str(path.readlink())
    return describe_tree(path, cache_dir) if (path / ".git").exists() else digest_of(path)


def digest_of(path: Path) -> str | None:
    """A digest of a file's content, or None if that cannot be read."""
    try:
        size = path.stat().st_size
        return digest_files([path]) if size <= _MOST_BYTES_READ else _sampled_digest(path, size)
    except OSError:
        return None


def _sampled_digest(path: Path, size: int) -> str:
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as stream:
        for block in range(_BLOCKS + 1):
            stream.seek((size - _BLOCK_BYTES) * block // _BLOCKS)
            digest.update(stream.read(_BLOCK_BYTES))
    return digest.hexdigest()
