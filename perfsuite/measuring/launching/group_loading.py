"""Loads a case on one side or two, together where there is room."""

import signal
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial

from perfsuite.errors import CaseError
from perfsuite.host.locks import Locks
from perfsuite.host.machine import available_memory
from perfsuite.host.polling import polling
from perfsuite.measuring.launching.forks.pool import ForkServers
from perfsuite.measuring.launching.launch import Launch, load_together, shuffled
from perfsuite.measuring.launching.loader import Loader, Loading
from perfsuite.measuring.observations import Observations

_MEMORY_MARGIN = 1.25
_ROOM_TO_SPARE = 0.75  # of the available memory, while two copies of unknown size are loading


class DoesNotFitError(Exception):
    """There is no room for a second copy."""


class GroupLoading:
    """Loads the sides for one launch, and never lets the base's copy crowd HEAD's out."""

    def __init__(
        self, loaders: Sequence[Loader], lock: Locks, stack: ExitStack, how: Loading
    ) -> None:
        """Take the sides' loaders, HEAD's last. The launches are entered into `stack`."""
        self._loaders = {loader.side: loader for loader in loaders}
        self._sides, self._lock, self._stack = list(self._loaders), lock, stack
        self._head = self._sides[-1]
        self._how, self._loads_apart = how, how.is_alone or self._head.case.needs_fresh_process
        self._launches: dict[Observations, Launch] = {}

    def load(self) -> list[Launch]:
        is_paired = len(self._sides) > 1
        if is_paired and not self._head.launches:
            self._find_room()
        # On a GPU they load one at a time, so that the rise in its memory is one side's.
        for side in shuffled(self._sides):
            if is_paired and side.subject.placement:
                self._load([side])
                self._call_first(side)
        self._load(self._sides)
        return [self._launches[side] for side in self._sides]

    def _find_room(self) -> None:
        """Make room for both sides, by HEAD's size. What it frees between calls serves both."""
        base, head = self._sides
        if not (self._loads_apart or base.subject.placement or head.subject.placement):
            try:
                self._try_both(base)
                self._call_first(head)
            except CaseError:  # perhaps for want of something that the base has taken
                self._drop(base)
                self._drop(head)
        self._load([head])
        self._call_first(head)
        needed = _MEMORY_MARGIN * self._launches[head].memory.early_peak
        if available_memory() < needed:
            self._drop(base)
            head.subject.host.shared(ForkServers).make_room()
        if available_memory() < needed:
            raise DoesNotFitError

    def _try_both(self, base: Observations) -> None:
        """Load both. Drop the base if it fails or memory runs low, to load it after HEAD."""
        least = _ROOM_TO_SPARE * available_memory()
        with self._load_lock():
            loading = [self._enter(self._head)]
            try:
                loading.append(self._enter(base))
            except CaseError:
                self._drop(base)

            def watch() -> None:
                if (launch := self._launches.get(base)) and available_memory() < least:
                    launch.send_signal(signal.SIGKILL)

            with polling(watch):
                while loading := [each for each in shuffled(loading) if self._step(each)]:
                    pass
        if base in self._launches and not self._launches[base].worker.is_running:
            self._drop(base)

    def _step(self, launch: Launch) -> bool:
        try:
            return launch.load_step()
        except CaseError:
            if launch.side is self._head:
                raise
            self._drop(launch.side)
            return False

    def _drop(self, side: Observations) -> None:
        side.forget_failure()
        if launch := self._launches.pop(side, None):
            launch.abandon()

    def _load(self, sides: Sequence[Observations]) -> None:
        waiting = shuffled([side for side in sides if side not in self._launches])
        with self._load_lock():
            for group in [[side] for side in waiting] if self._loads_apart else [waiting]:
                load_together(list(map(self._enter, group)))

    def _enter(self, side: Observations) -> Launch:
        others = [partial(self._pids, each) for each in self._sides if each is not side]
        launch = Launch(self._loaders[side], self._how, others)
        self._launches[side] = self._stack.enter_context(launch)
        return launch

    def _pids(self, side: Observations) -> set[int]:
        return self._launches[side].pids()

    def _call_first(self, side: Observations) -> None:
        launch = self._launches[side]
        with self._lock.exclusive():
            with launch.awake():
                launch.first_calls()
            launch.worker.process.await_stop()
        # A later launch that is near the limit must not part sides whose trials were together.
        if not self._head.launches and launch.gpu.needs_it_alone:
            launch.close()  # A server gets time to give the GPU back.
            raise DoesNotFitError

    def _load_lock(self) -> AbstractContextManager[None]:
        """Choose the lock for loading, which must not share the machine if it is judged."""
        return self._lock.exclusive() if self._loads_apart else self._lock.shared()
