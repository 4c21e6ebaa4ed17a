"""The driver for calls that report their own seconds. The sides still take turns call by call."""

from collections.abc import Sequence
from functools import partial

from perfsuite.measuring.drivers.each_call import EachCall
from perfsuite.measuring.drivers.retakes import Retakes
from perfsuite.measuring.drivers.sampling import Sampler
from perfsuite.measuring.drivers.turns import whole_turn
from perfsuite.measuring.launching.launch import Launch
from perfsuite.verdict.pairs import Round
from perfsuite.worker.drivers.self_timed import SelfTimedCalls


class SelfTimed(EachCall):
    """Takes one call for each timing. The first two calls, timed from outside, do not count."""

    precedence = 20

    @classmethod
    def suits(cls, launches: Sequence[Launch]) -> bool:
        return any(each.facts["is_self_timed"] for each in launches)

    def sampler(self, launches: Sequence[Launch], first: list[Round], retakes: Retakes) -> Sampler:
        """Give whole turns, as on a shared core a call's own clock would count both sides."""
        timers = [partial(whole_turn, each, SelfTimedCalls.take) for each in launches]
        return Sampler(timers, first, self.chance, drops=retakes.drops, calls=1)
