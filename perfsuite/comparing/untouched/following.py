"""Runs a case without timing it, through all of its inputs, to see what it reaches."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from perfsuite.comparing.untouched.trail import Trail
from perfsuite.host.watchdog import Watchdog
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launching.launch import Launch, load_together
from perfsuite.measuring.launching.loader import Loader, Loading
from perfsuite.measuring.observations import Observations
from perfsuite.worker.footprint import Footprint
from perfsuite.worker.open_watch import OpenWatch
from perfsuite.worker.server import Server

_OF_THE_KERNEL = ("/proc", "/sys", "/dev")
_INSTALLED = frozenset({"site-packages", "dist-packages", "__pycache__"})


class Follower:
    """Follows the cases of one checkout, one at a time, as a watch cannot tell processes apart."""

    def __init__(self, top: Path, watched: Iterable[str]) -> None:
        """Watch these files for native code, which Python does not see. May raise OSError."""
        self._top = top
        self._watch = OpenWatch(filter(Path.is_file, (top / name for name in watched)))
        self._opened: set[Path] = set()
        self._opened_by_servers: set[Path] = set()  # on behalf of any later case

    def follow(self, subject: CaseOnSide) -> Trail:
        self._watch.opened()  # Discard what has been opened since the last case.
        self._opened = set()
        side = Observations(dataclasses.replace(subject, leaves_footprint=True))
        how = Loading(may_fork=True, around_servers=self._for_servers)
        with subject.lock.shared(), Launch(Loader(side), how) as launch:
            load_together([launch])
            with launch.awake():
                footprint = _through_all_inputs(launch)
                opened = self._opened | self._opened_by_servers | self._watch.opened()
                launch.describe()
            ours = [launch.worker.process.scratch, subject.host.shared(Watchdog).folder]
        looked_at = [*opened, *map(Path, footprint["opened"])]
        outside = self._outside(looked_at, [*ours, subject.host.cache_dir, *_OF_THE_KERNEL])
        return Trail.read(
            self._top,
            files={*self._within(looked_at), *outside, *side.own_files},
            listed=self._within(map(Path, footprint["listed"])),
            searched=self._within(map(Path, footprint["searched"])),
            own_files=side.own_files,
            starts_processes=footprint["starts_processes"],
        )

    def close(self) -> None:
        self._watch.close()

    @contextmanager
    def _for_servers(self) -> Iterator[None]:
        self._opened |= self._watch.opened()
        yield
        # A fork names its own modules, so those of one case need not count for the others.
        self._opened_by_servers |= {each for each in self._watch.opened() if each.suffix != ".py"}

    def _within(self, paths: Iterable[Path]) -> Iterator[str]:
        inside = (path.relative_to(self._top) for path in paths if path.is_relative_to(self._top))
        return (str(path) for path in inside if _INSTALLED.isdisjoint(path.parts))

    def _outside(self, paths: Iterable[Path], left_out: Sequence[Path | str]) -> Iterator[str]:
        """Yield files that both sides share, as a change to one could lead a later run elsewhere.

        Installed packages are known by their versions instead.
        """
        folders = tuple(f"{each}/" for each in (self._top, *left_out))
        for path in paths:
            is_left_out = str(path).startswith(folders) or _INSTALLED.intersection(path.parts)
            if not is_left_out and path.is_file():
                yield str(path)


def _through_all_inputs(launch: Launch) -> Footprint:
    launch.call_each_input()
    footprint = launch.worker.ask(Server.footprint)
    footprint["starts_processes"] |= bool(launch.worker.process.descendants())
    return footprint
