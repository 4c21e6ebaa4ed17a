"""Runs a case briefly on both sides, to see whether it reaches anything that differs."""

import dataclasses
import filecmp
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

from perfsuite.comparing.mentions import Sources
from perfsuite.environments.file_kinds import is_bystander
from perfsuite.environments.git import list_paths
from perfsuite.errors import CaseError, UsageError
from perfsuite.host.open_watch import OpenWatch
from perfsuite.measuring.case_on_side import CaseOnSide, locks_of
from perfsuite.measuring.launching.group_loading import DoesNotFitError, GroupLoading
from perfsuite.measuring.launching.loader import Loader, Loading
from perfsuite.measuring.observations import Observations
from perfsuite.worker.drivers.each_call import SingleCalls
from perfsuite.worker.footprint import Footprint
from perfsuite.worker.messages import Turn
from perfsuite.worker.server import Server


class Reach:
    """Finds out whether a case reaches a changed file. A case it cannot follow counts as one."""

    def __init__(self, changed: Sequence[str]) -> None:
        """Take the files that differ, as paths from the top of a checkout."""
        self._changed = changed
        self._sources = cache(_sources_in)
        # A fork server that has opened a changed file would hide that from later cases.
        self._may_fork = True

    def why_touched(self, base: CaseOnSide, head: CaseOnSide) -> str | None:
        try:
            return next(self._findings(base, head), None)
        except (CaseError, UsageError, DoesNotFitError, OSError) as error:
            self._may_fork = False
            return f"it could not be followed: {str(error).partition(os.linesep)[0]}"

    def _findings(self, *subjects: CaseOnSide) -> Iterator[str]:
        tops = [each.setup.checkout or each.setup.root for each in subjects]
        files = {top / name: name for top in tops for name in self._changed}
        for path, name in files.items():
            if path.is_symlink() or path.is_dir():
                yield f"the link or submodule {name} has changed"
            # Native code can look for a file unseen, and without opening it.
            if not (path.exists() or path.suffix == ".py" or is_bystander(name)):
                yield f"only one side has {name}"
        with closing(OpenWatch(filter(Path.exists, files))) as watch:
            footprints = self._follow(subjects)
            opened = sorted(watch.opened())
        self._may_fork &= not opened
        yield from (f"it opens {files[path]}" for path in opened)
        for subject, top, (footprint, own_files) in zip(subjects, tops, footprints, strict=True):
            if footprint["starts_processes"]:
                yield "it starts processes"
            for file in _within(top, footprint["opened"]):
                if not _is_same_file(*(each / file for each in tops)):
                    yield f"it opens or looks for {file}"
            for folder in _within(top, footprint["listed"]):
                if any(Path(each).is_relative_to(folder) for each in self._changed):
                    yield f"it lists the folder {folder}"
            options = [subject.case.workload.options, subject.case.engine.options]
            mentions = self._sources(top).mentions(own_files, options)
            yield from (f"it may use {name}" for name in self._changed if mentions.covers(name))

    def _follow(self, subjects: Sequence[CaseOnSide]) -> list[tuple[Footprint, Sequence[str]]]:
        """Give each side's footprint, and the files of its own that it has used."""
        loaders = [Loader(Observations(self._followed(each))) for each in subjects]
        lock, found = locks_of(subjects), []
        with ExitStack() as stack:
            for launch in GroupLoading(loaders, lock, stack, Loading(may_fork=True)).load():
                with lock.shared(), launch.awake():
                    if (left := launch.facts["cycle"] - len(launch.first_calls())) > 0:
                        launch.take(SingleCalls.take, Turn(1, left, is_paired=False))
                    footprint = launch.worker.ask(Server.footprint)
                    footprint["starts_processes"] |= bool(launch.worker.process.descendants())
                    launch.describe()
                found.append((footprint, launch.side.own_files))
        return found

    def _followed(self, subject: CaseOnSide) -> CaseOnSide:
        case = subject.case
        settings = dataclasses.replace(case.settings, fork=case.settings.fork and self._may_fork)
        case = dataclasses.replace(case, settings=settings)
        return dataclasses.replace(subject, case=case, leaves_footprint=True)


def _sources_in(top: Path) -> Sources:
    tracked = list_paths(top, "ls-files", "-z", "--recurse-submodules")
    return Sources(top, [*tracked, *list_paths(top, "ls-files", "-z", "-o", "--exclude-standard")])


def _within(top: Path, paths: Sequence[str]) -> Iterator[Path]:
    """Yield the paths under `top`, except installed packages, which serve both sides."""
    for path in map(Path, paths):
        is_installed = {"site-packages", "dist-packages", "__pycache__"} & set(path.parts)
        if path.is_relative_to(top) and not is_installed:
            yield path.relative_to(top)


def _is_same_file(one: Path, other: Path) -> bool:
    if not (one.is_file() and other.is_file()):
        return one.exists() == other.exists()
    return one.samefile(other) or filecmp.cmp(one, other, shallow=False)
