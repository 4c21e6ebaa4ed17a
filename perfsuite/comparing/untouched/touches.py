"""Whether a case reaches anything that differs between the sides."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from perfsuite.comparing.mentions import Sources
from perfsuite.comparing.untouched.following import Follower
from perfsuite.comparing.untouched.remembered import Remembered
from perfsuite.comparing.untouched.trail import Trail
from perfsuite.environments.file_kinds import is_bystander
from perfsuite.environments.git import list_paths
from perfsuite.errors import CaseError, UsageError
from perfsuite.measuring.case_on_side import CaseOnSide


class Touches:
    """Finds out whether a case reaches a changed file. A case it cannot follow counts as one.

    HEAD does what the base does until it finds something else. So HEAD is run only where the
    base's trail does not hold in its tree, as when a module has been added.
    """

    def __init__(self, changed: Sequence[str]) -> None:
        """Take the files that differ, as paths from the top of a checkout."""
        self._changed = changed
        self._trees: dict[Path, _Tree] = {}

    def why_touched(self, base: CaseOnSide, head: CaseOnSide) -> str | None:
        try:
            return next(self._findings(base, head), None)
        except (CaseError, UsageError, OSError) as error:
            return f"it could not be followed: {str(error).partition(os.linesep)[0]}"

    def _findings(self, base: CaseOnSide, head: CaseOnSide) -> Iterator[str]:
        old, new = (self._tree(each) for each in (base, head))
        for path, name in ((e.top / name, name) for e in (old, new) for name in self._changed):
            if path.is_symlink() or path.is_dir():
                yield f"the link or submodule {name} has changed"
            if not path.exists() and _may_go_unseen(name):
                yield f"only one side has {name}"
        trails = [old.trail_of(base)]
        yield from self._reached(trails[0], old, base)
        if trails[0].in_tree(new.top) == trails[0]:
            return
        trails.append(new.trail_of(head))
        yield from self._reached(trails[1], new, head)
        for trail in trails:  # Git does not know of a change to a file that it ignores.
            before, after = (trail.in_tree(each.top).files for each in (old, new))
            yield from (f"it opens or looks for {n}" for n in before if before[n] != after[n])

    def _reached(self, trail: Trail, tree: "_Tree", subject: CaseOnSide) -> Iterator[str]:
        yield from (f"it opens or looks for {n}" for n in self._changed if n in trail.files)
        if trail.starts_processes:
            yield "it starts processes"
        for folder in trail.listed:
            if any(Path(each).is_relative_to(folder) for each in self._changed):
                yield f"it lists the folder {folder}"
        options = [subject.case.workload.options, subject.case.engine.options]
        named = tree.sources.may_use(trail.own_files, options, self._changed)
        yield from (f"it may use {name}" for name in named)

    def _tree(self, subject: CaseOnSide) -> "_Tree":
        if (top := subject.setup.checkout or subject.setup.root) not in self._trees:
            self._trees[top] = _Tree(top, self._changed)
        return self._trees[top]


class _Tree:
    """One side's files, and its cases' trails."""

    def __init__(self, top: Path, changed: Sequence[str]) -> None:
        self.top, self._changed = top, changed
        self._follower: Follower | None = None
        self._watches_all = True

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.top, self._files)

    def trail_of(self, subject: CaseOnSide) -> Trail:
        remembered = Remembered(subject, sorted(filter(_may_go_unseen, self._files)))
        if trail := remembered.find():
            return trail
        self._follower = self._follower or self._new_follower(subject)
        trail = self._follower.follow(subject)
        if self._watches_all:
            remembered.keep(trail)
        return trail

    def _new_follower(self, subject: CaseOnSide) -> Follower:
        try:
            files = {*self._files, *self._changed, *subject.setup.loan.data}
            return subject.host.shared(partial(Follower, self.top, files))
        except OSError:  # The kernel limits watches. Such trails serve this change alone.
            self._watches_all = False
            return subject.host.shared(partial(Follower, self.top, self._changed))

    @cached_property
    def _files(self) -> list[str]:
        tracked = list_paths(self.top, "ls-files", "-z", "--recurse-submodules")
        return [*tracked, *list_paths(self.top, "ls-files", "-z", "-o", "--exclude-standard")]


def _may_go_unseen(name: str) -> bool:
    """Native code can look for a file without opening it, which neither Python nor a watch sees."""
    return not (name.endswith(".py") or is_bystander(name))
