import math

from hypothesis import given
from hypothesis import strategies as st

from perfsuite.verdict.narrowing import Narrowing, OutOfTimeError


def narrowed(count, effect_of):
    asked = []
    search = Narrowing(lambda changes: asked.append(changes) or effect_of({*changes}))
    return sorted(search.narrow(range(count))), len(asked)


@given(st.integers(2, 200), st.data())
def test_one_cause_is_found_in_few_measurements_despite_noise(count, data):
    cause, noise = data.draw(st.integers(0, count - 1)), st.floats(-0.1, 0.1)
    found, asked = narrowed(count, lambda taken: (cause in taken) + data.draw(noise))
    assert found == [cause]
    assert asked <= 2 * math.ceil(math.log2(count))


@given(st.sets(st.integers(0, 29), min_size=2, max_size=3))
def test_causes_that_share_a_regression_are_all_named(causes):
    assert narrowed(30, lambda taken: len(causes & taken) / len(causes))[0] == sorted(causes)


def test_two_packages_that_run_only_together_are_named_together():
    def effect_of(taken):
        return None if (3 in taken) != (12 in taken) else float(3 in taken)

    assert narrowed(16, effect_of)[0] == [3, 12]


def test_when_time_runs_out_it_gives_what_it_has_and_says_so():
    answers = iter([1.0])

    def effect_of(_):
        if (answer := next(answers, None)) is None:
            raise OutOfTimeError
        return answer

    search = Narrowing(effect_of)
    assert (search.narrow(range(8)), search.is_smallest) == ([0, 1, 2, 3], False)
