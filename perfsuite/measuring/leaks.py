"""Tells a leak from a cache that fills and stops, by going on while memory grows."""

from collections.abc import Sequence

from perfsuite.host.machine import available_memory
from perfsuite.matrix.tables import Settings
from perfsuite.measuring.launch import Launch
from perfsuite.measuring.sampling import Sampler
from perfsuite.results.names import GROWTH
from perfsuite.verdict.stopping import While

_MOST_BYTES = 2**30  # that a launch may grow by while it is followed
_SHARE_OF_MEMORY = 1 / 8


def follow_growth(sampler: Sampler, launches: Sequence[Launch], settings: Settings) -> None:
    """For up to `max_warmup` a side. A side that outlasted that is not followed so far again."""
    most_bytes = min(_MOST_BYTES, _SHARE_OF_MEMORY * available_memory())

    def grows(launch: Launch) -> bool:
        return launch.growth is None or launch.growth > settings.growth_floor

    def goes_on(_: object) -> bool:
        in_doubt = any(grows(each) and not each.side.keeps_growing for each in launches)
        return in_doubt and all(each.grown < most_bytes for each in launches)

    sampler.sample(While(goes_on, settings.max_warmup * len(launches)))
    for launch in launches:
        if launch.growth is not None:
            launch.once[GROWTH] = launch.growth
            launch.side.keeps_growing = grows(launch)
