"""What all the cases of one process share: the cache, the device locks, and what is built once."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar

from perfsuite.base.cache import Cache
from perfsuite.base.locations import cache_dir
from perfsuite.errors import CaseError
from perfsuite.host.cache_limit import Claim, chosen_limit, prune
from perfsuite.host.gpu.placement import Placement
from perfsuite.host.locks import DeviceLock, Locks
from perfsuite.host.watchdog import Watchdog

T = TypeVar("T")


class _Closable(Protocol):
    def close(self) -> None: ...


Closing = TypeVar("Closing", bound=_Closable)


class Host:
    def __init__(self, chosen_cache: Path | None = None) -> None:
        self.lock = DeviceLock("cpu")
        self._cache_dir = cache_dir(chosen_cache)
        self._cache_limit = chosen_limit()
        self._claim: Claim | None = None
        self._gpu_locks: dict[str, DeviceLock] = {}
        self._built: dict[str, Any] = {}
        self._shared: dict[object, Any] = {}
        self._folders: list[Watchdog] = []

    @property
    def cache_dir(self) -> Path:
        """From now on, nobody prunes what is used in it."""
        self._claim = self._claim or Claim(self._cache_dir)
        return self._cache_dir

    def locks(self, *placements: Placement | None, tunes: bool = False) -> Locks:
        """None stands for the CPU, and a case that may use no GPU has the CPU's lock too."""
        # They are always taken in one order, so that there is no deadlock.
        uuids = sorted({gpu.uuid for each in placements if each for gpu in each.gpus})
        gpus = [self._gpu_locks.setdefault(uuid, DeviceLock(uuid)) for uuid in uuids]
        times_cpu = not all(each and each.is_certain for each in placements)
        return Locks(gpus, self.lock, times_cpu=times_cpu, tunes=tunes)

    def once(self, key: str, build: Callable[[], T]) -> T:
        """A build that fails is not tried again for each case."""
        if key not in self._built:
            try:
                with self.lock.shared():
                    self._built[key] = build()
            except CaseError as error:
                self._built[key] = error
        found: T | CaseError = self._built[key]
        if isinstance(found, CaseError):
            raise found
        return found

    def shared(self, kind: Callable[[], Closing]) -> Closing:
        """The one of its kind, which is closed with the host."""
        if kind not in self._shared:
            self._shared[kind] = kind()
        return self._shared[kind]  # type: ignore[no-any-return]

    def new_folder(self) -> Path:
        """One that is removed however this process ends. Not in /tmp, which may be in memory."""
        self._folders.append(
            Watchdog(Cache(self.cache_dir, lambda kind, text: None).workspace("checkouts"))
        )
        return self._folders[-1].folder

    def close(self) -> None:
        while self._shared:
            self._shared.popitem()[1].close()
        while self._folders:
            self._folders.pop().close()
        if claim := self._claim:
            self._claim = None
            try:
                prune(self._cache_dir, self._cache_limit)
            finally:
                claim.release()
