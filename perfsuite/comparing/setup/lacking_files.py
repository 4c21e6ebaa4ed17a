"""The files of a benchmark that is newer than the commits that it is to compare."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from perfsuite.comparing.mentions import Sources
from perfsuite.environments.checkouts import Tree
from perfsuite.environments.file_kinds import is_bystander
from perfsuite.environments.git import list_paths
from perfsuite.environments.pins.stated import is_dependency_file
from perfsuite.matrix.case import Matrix


def lacking_factory_files(job: Matrix, working: Tree, commits: Sequence[Tree]) -> list[str]:
    """List the working tree's new factories and scripts, with the modules and data that they name.

    Paths start at the matrix's folder. A file that either commit has is under test, and so is
    never among them.
    """
    new = _new_files(working, [tree.top for tree in commits])
    options = [part.options for case in job.cases for part in (case.workload, case.engine)]
    named = filter(Sources(working.top, ()).mentions([], options).covers, new)
    return _needed(working, new, list(named), options)


def lacking_helpers(files: Collection[str], job_tree: Tree, top: Path) -> list[str]:
    """List the new files among the tests that these `files` name, which the tree at `top` lacks."""
    own = [os.path.relpath(job_tree.root / name, job_tree.top) for name in files]
    return _needed(job_tree, list(filter(is_bystander, _new_files(job_tree, [top]))), own, [])


def _new_files(tree: Tree, others: Sequence[Path]) -> list[str]:
    listed = list_paths(tree.top, "ls-files", "-z", "-c", "-o", "--exclude-standard")
    return [name for name in listed if not any((top / name).exists() for top in others)]


def _needed(tree: Tree, new: Sequence[str], loaded: Sequence[str], options: object) -> list[str]:
    mentions = Sources(tree.top, new).mentions(loaded, options)
    mentions.runs_any_module = False  # or the project's later modules would all come along
    return [
        os.path.relpath(tree.top / name, tree.root)
        for name in new
        if mentions.covers(name) and (is_bystander(name) or not is_dependency_file(name))
    ]
