"""The files of a benchmark that is newer than both of the commits that it is to compare."""

import os
from collections.abc import Sequence

from perfsuite.comparing.mentions import Sources
from perfsuite.environments.checkouts import Tree
from perfsuite.environments.file_kinds import is_bystander
from perfsuite.environments.git import list_paths
from perfsuite.environments.pins.stated import is_dependency_file
from perfsuite.matrix.case import Matrix


def lacking_factory_files(job: Matrix, working: Tree, commits: Sequence[Tree]) -> list[str]:
    """List the working tree's new factories, with the modules and data that they name.

    Paths start at the matrix's folder. A file that either commit has is under test, and so is
    never among them.
    """
    listed = list_paths(working.top, "ls-files", "-z", "-c", "-o", "--exclude-standard")
    new = [name for name in listed if not any((tree.top / name).exists() for tree in commits)]
    options = [part.options for case in job.cases for part in (case.workload, case.engine)]
    mentions = Sources(working.top, new).mentions([], options)
    mentions.runs_any_module = False  # or the project's later modules would all come along
    return [
        os.path.relpath(working.top / name, working.root)
        for name in new
        if mentions.covers(name) and (is_bystander(name) or not is_dependency_file(name))
    ]
