"""What all the cases of one process share: the cache, the device lock and environments."""

from collections.abc import Callable
from pathlib import Path

from perfsuite.base.cache import Cache, Emit
from perfsuite.base.files import digest_value
from perfsuite.environments.environment import Environment, Side, build_environment
from perfsuite.errors import CaseError
from perfsuite.host.gpu.placement import Placement
from perfsuite.host.locks import DeviceLock, Locks
from perfsuite.matrix.case import Part


class Host:
    def __init__(self, cache_dir: Path, progress: Callable[[str], None]) -> None:
        self.cache_dir = cache_dir
        self.progress = progress
        self.lock = DeviceLock("cpu", progress)
        self._gpu_locks: dict[str, DeviceLock] = {}
        self._environments: dict[str, Environment | CaseError] = {}

    def locks(self, *placements: Placement | None) -> Locks:
        """None stands for the CPU."""
        uuids = sorted({each.gpu.uuid for each in placements if each})  # one order: no deadlock
        gpus = [self._gpu_locks.setdefault(uuid, DeviceLock(uuid, self.progress)) for uuid in uuids]
        return Locks(gpus, self.lock, times_cpu=None in placements)

    def environment(self, side: Side, engine: Part, emit: Emit) -> Environment:
        """Built once. A failed install is not tried again for each case."""
        key = digest_value([repr(side), engine.kind, engine.options])
        if key not in self._environments:
            try:
                with self.lock.shared():
                    built = build_environment(side, engine, Cache(self.cache_dir, emit))
                self._environments[key] = built
            except CaseError as error:
                self._environments[key] = error
        found = self._environments[key]
        if isinstance(found, CaseError):
            raise found
        return found
