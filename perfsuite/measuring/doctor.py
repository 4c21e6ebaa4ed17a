"""What can run here, why not, and how noisy the machine is."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from statistics import median, quantiles

from perfsuite.environments.side import SideSetup
from perfsuite.errors import CaseError
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.observations import Observations, failure_status
from perfsuite.results.records import CaseResult
from perfsuite.worker.server import Server

_NOISE_WINDOWS = 10
_NOISE_SAMPLES = 40


@dataclass(frozen=True)
class Noise:
    spread: float  # from p10 to p90 of one fixed piece of work, over its median
    drift: float  # from the fastest window's median to the slowest's


def probe_cases(cases: Iterable[Case], side: SideSetup, host: Host) -> Iterator[CaseResult]:
    """Start each pair of workload and engine once, without loading the model."""
    pairs: dict[tuple[str, str], Case] = {}
    for case in cases:
        pairs.setdefault((case.workload.name, case.engine.name), case)
    for case in pairs.values():
        subject = CaseOnSide(case, side, host)
        observed = Observations(subject)
        try:
            with subject.lock.shared(), closing(subject.start_worker(observed.on_event)) as worker:
                versions = dict(worker.ask(Server.try_out, subject.spec))
        except CaseError as error:
            yield CaseResult(
                **case.identity(), status=failure_status(case, error), reason=str(error)
            )
        else:
            yield CaseResult(
                **case.identity(), status="ok", versions=versions, notes=observed.notes
            )


def measure_noise(host: Host, clock: Callable[[], float] = time.perf_counter) -> Noise:
    def time_fixed_work() -> float:
        start = clock()
        sum(range(400_000))
        return clock() - start

    with host.lock.exclusive():
        windows = [
            [time_fixed_work() for _ in range(_NOISE_SAMPLES)] for _ in range(_NOISE_WINDOWS)
        ]
    deciles = quantiles((seconds for window in windows for seconds in window), n=10)
    medians = [median(window) for window in windows]
    return Noise((deciles[8] - deciles[0]) / deciles[4], max(medians) / min(medians) - 1)
