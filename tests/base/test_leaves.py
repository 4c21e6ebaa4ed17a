import threading
from collections import deque
from enum import Enum
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import sparse

from perfsuite.base.non_finite import non_finite
from perfsuite.base.tensors import portable_leaves
from perfsuite.errors import CaseError
from perfsuite.sdk.call_watch import CallWatch
from perfsuite.sdk.engine import Watcher
from perfsuite.verdict.outputs import Limits, first_difference, unchecked
from perfsuite.worker.clock import time_turn


class Plain:
    def __init__(self, value):
        self.scores = value


class Slotted:
    __slots__ = ("__hidden", "never_set")

    def __init__(self, value):
        self.__hidden = value


class Mixed(Slotted):
    def __init__(self, value):
        super().__init__(value)
        self.parent = self


def huge(value):
    return sparse.coo_array(([1.0, value], ([0, 9999], [5, 7])), shape=(10_000, 10_000))


WRAPPERS = {
    "object": lambda value: Plain(np.array([1, value])),
    "slots": Slotted,
    "slots, a dict and a cycle": Mixed,
    "namespace": lambda value: SimpleNamespace(a=[Plain({"b": [1, value]})]),
    "deque": lambda value: deque([1, value]),
    "object array": lambda value: np.array([Plain(value)], object),
    "complex": lambda value: np.array([complex(1, value)]),
    "csr": lambda value: sparse.csr_matrix([[0, value]]),
    "dok": lambda value: sparse.dok_matrix(np.array([[0, value]])),
    "huge sparse": huge,
    "torch": lambda value: torch.tensor([1, value]),
    "torch bfloat16": lambda value: torch.tensor([1, value]).bfloat16(),
    "torch sparse": lambda value: torch.tensor([[0, value]]).to_sparse(),
    "huge torch sparse": lambda value: torch.sparse_coo_tensor(
        [[0], [9]], [value], (10**4, 10**4), check_invariants=True
    ),
}


def difference(expected, actual):
    return first_difference(portable_leaves(expected), portable_leaves(actual), Limits())


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_values_are_compared_and_searched_inside_anything(wrap):
    assert difference(wrap(2.0), wrap(2.0)) is None
    assert "out of tolerance" in difference(wrap(2.0), wrap(3.0))
    assert not unchecked(portable_leaves(wrap(2.0)))
    for value, kinds in ((2.0, []), (np.nan, ["NaN"]), (-np.inf, ["Inf"])):
        assert [kind for _, kind in non_finite(wrap(value), may_copy=False)] == kinds


def test_a_sparse_matrix_may_change_its_layout():
    assert difference(huge(2.0), huge(2.0).tocsc()) is None
    assert difference(sparse.csr_array([[0, 2.0]]), sparse.lil_array([[1e-12, 2.0]])) is None


def test_what_cannot_be_compared_is_named():
    colour = Enum("Colour", "RED BLUE")
    assert "differs" in difference(colour.RED, colour.BLUE)
    result = Plain({"lock": threading.Lock(), "hook": print, "size": 3})
    assert unchecked(portable_leaves(result)) == [
        "scores.lock (lock)",
        "scores.hook (builtin_function_or_method)",
    ]
    chain = None
    for _ in range(5000):
        chain = Plain(chain)
    assert unchecked(portable_leaves(chain))[0].endswith("(TooDeep)")


def test_an_output_that_cannot_be_read_is_an_error_that_names_it():
    class OnDevice:
        def __array__(self, *_, **__):
            raise TypeError("use .get()")

    with pytest.raises(CaseError, match=r"'boxes' .*OnDevice.*use .get"):
        portable_leaves({"boxes": OnDevice()})


def test_the_last_result_of_a_batch_is_searched_outside_the_timed_section():
    now, results = [0], iter([1.0, 1.0, 1.0, 1.0, 1.0, float("nan")])
    watch = CallWatch(lambda result: result, Watcher())

    def call():
        now[0] += 1
        return next(results)

    def look(*arguments):
        now[0] += 100
        watch.look(*arguments)

    for _ in range(2):
        assert time_turn(call, None, calls=3, look=look, clock=lambda: now[0]).wall == 1
    assert watch.findings()["non_finite"] == [["output", "NaN", 6]]
