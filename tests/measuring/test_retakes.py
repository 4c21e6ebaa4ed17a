"""Samples that the machine's host spoiled."""

import itertools

import pytest

from perfsuite.measuring.drivers.retakes import Retakes, stolen_and_used
from perfsuite.measuring.drivers.sampling import Sampler
from perfsuite.verdict.stopping import AtLeast
from perfsuite.worker.messages import Timing


def sampled(own, stolen, *, allowed=10, with_cpu=False):
    """Both give the seconds of a numbered call. Returns the walls kept and the pairs dropped."""
    machine, calls = [0, 0], itertools.count()

    def timer(_calls, _count):
        number = next(calls)
        machine[:] = machine[0] + stolen(number), machine[1] + own(number)
        return [Timing(own(number) + stolen(number), own(number) if with_cpu else None)]

    retakes = Retakes(allowed, lambda: tuple(machine))
    sampler = Sampler([timer, timer], [(Timing(1), Timing(1))], drops=retakes.drops)
    sampler.skip_warm_up(1)
    rounds = sampler.sample(AtLeast(5))
    return sorted(turn.wall for each in rounds for turn in each), retakes.count


def test_a_spell_in_which_the_host_took_the_cores_is_sampled_again():
    assert sampled(lambda n: 1, lambda n: 3 <= n <= 6) == ([1] * 10, 3)


def test_a_stall_of_the_codes_own_is_kept_though_the_host_took_a_little_of_it():
    walls, dropped = sampled(lambda n: 20 if n == 3 else 1, lambda n: n == 3)
    assert (walls[-1], dropped) == (21, 0)


def test_a_host_that_never_lets_up_costs_only_the_time_allowed():
    assert sampled(lambda n: 1, lambda n: 1, allowed=8) == ([2] * 10, 2)


@pytest.mark.parametrize("how", [{"with_cpu": True}, {"allowed": 0}])
def test_nothing_is_dropped_without_need_or_leave(how):
    assert sampled(lambda n: 1, lambda n: 1, **how)[1] == 0


def test_the_machines_own_counts_rise_with_work():
    before = stolen_and_used()
    for _ in range(1000):
        sum(range(100_000))
        if (after := stolen_and_used())[1] > before[1]:
            break
    assert after[1] > before[1]
    assert after[0] >= before[0]
