"""A machine-wide readers-writer lock for each device.

Timing holds it alone; loading, exporting and installing share it. It is made of `flock`s, which
the kernel releases however their holder ends.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from perfsuite.base.log import log
from perfsuite.errors import UsageError

# Not TMPDIR: CI jobs on one machine often have one each.
_DEFAULT_FOLDER = "/tmp/perfsuite-locks"


class DeviceLock:
    def __init__(self, device: str) -> None:
        self._device = device
        self._folder = Path(os.environ.get("PERFSUITE_LOCK_DIR") or _DEFAULT_FOLDER)
        self._held: int | None = None
        self.seconds_waited = 0.0

    def shared(self) -> AbstractContextManager[None]:
        return self._hold(fcntl.LOCK_SH)

    def exclusive(self) -> AbstractContextManager[None]:
        return self._hold(fcntl.LOCK_EX)

    @contextmanager
    def _hold(self, mode: int) -> Iterator[None]:
        if self._held is not None:
            assert self._held in (mode, fcntl.LOCK_EX), "upgrading a shared lock can deadlock"
            yield
            return
        with self._open("lock") as lock:
            # Everyone queues at the gate, so that a stream of loads cannot starve a timing.
            with self._open("gate") as gate:
                self._acquire(gate, fcntl.LOCK_EX)
                self._acquire(lock, mode)
            self._held = mode
            try:
                yield
            finally:
                self._held = None

    def _acquire(self, descriptor: int, mode: int) -> None:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            log.info(f"waiting for another perfsuite process to release the {self._device}")
            start = time.monotonic()
            fcntl.flock(descriptor, mode)
            self.seconds_waited += time.monotonic() - start

    @contextmanager
    def _open(self, suffix: str) -> Iterator[int]:
        path = self._folder / f"{self._device}.{suffix}"
        try:
            descriptor = _open_for_all_users(path)
        except OSError as error:
            raise UsageError(
                f"cannot open the device lock {path}: {error.strerror}. "
                "Set PERFSUITE_LOCK_DIR to a folder that every run on this machine can write."
            ) from error
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def _open_for_all_users(path: Path) -> int:
    if not path.exists():
        with contextlib.suppress(FileExistsError):
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o1777)
        with contextlib.suppress(FileExistsError):
            created = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDONLY)
            os.fchmod(created, 0o644)
            return created
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)


class Locks:
    """What one or two cases need: their GPUs, and the CPU."""

    def __init__(
        self, gpus: list[DeviceLock], cpu: DeviceLock, *, times_cpu: bool, tunes: bool
    ) -> None:
        self._gpus = gpus
        self._cpu = cpu
        self._times_cpu = times_cpu
        self._tunes = tunes

    @property
    def seconds_waited(self) -> float:
        return sum(lock.seconds_waited for lock in (*self._gpus, self._cpu))

    def shared(self) -> AbstractContextManager[None]:
        """A build that times kernels would keep, and cache, those that suit a busy GPU."""
        gpus = [lock.exclusive() if self._tunes else lock.shared() for lock in self._gpus]
        return _all_of([*gpus, self._cpu.shared()])

    def exclusive(self) -> AbstractContextManager[None]:
        """A GPU case shares the CPU, so that several GPUs can work at once."""
        cpu = self._cpu.exclusive() if self._times_cpu else self._cpu.shared()
        return _all_of([*(lock.exclusive() for lock in self._gpus), cpu])


@contextmanager
def _all_of(holds: list[AbstractContextManager[None]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for hold in holds:
            stack.enter_context(hold)
        yield
