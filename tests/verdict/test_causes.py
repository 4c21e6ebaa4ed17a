import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfsuite.report.causes import cause_lines
from perfsuite.results.comparison import CaseComparison, Explanation
from perfsuite.verdict.causes import rank_causes
from perfsuite.verdict.node_changes import node_changes


def rows(*nodes):
    return [
        {"stage": "m", "name": name, "op": op, "shapes": "1x8", "seconds": [seconds] * 3}
        for name, op, seconds in nodes
    ]


def found(base, head):
    changes = node_changes(rows(*base), rows(*head))
    causes = sorted((each.cause for each in changes), key=lambda cause: -cause.delta)
    return [(cause.name, cause.change, cause.delta) for cause in causes if cause.delta]


def test_growth_is_ranked_and_size_is_not():
    base = [("big", "Conv", 100), ("small", "Selu", 1)]
    head = [("big", "Conv", 101), ("small", "Selu", 9)]
    assert found(base, head) == [("small", "changed", 8), ("big", "changed", 1)]


def test_renamed_nodes_are_matched_in_order():
    base, head = [("a", "Conv", 5), ("b", "Conv", 50)], [("x", "Conv", 7), ("y", "Conv", 50)]
    assert found(base, head) == [("x", "renamed", 2)]


def test_added_and_removed_nodes():
    base = [("gone", "Cast", 2), ("a", "Conv", 5)]
    head = [("a", "Conv", 5), ("new", "Pad", 3)]
    assert found(base, head) == [("new", "added", 3), ("gone", "removed", -2)]


def test_a_node_that_is_no_longer_fused_costs_only_the_difference():
    base = [("a", "Relu", 1), ("fused", "FusedGemm", 10), ("z", "Add", 1)]
    head = [("a", "Relu", 1), ("gemm", "Gemm", 10), ("act", "Tanh", 4), ("z", "Add", 1)]
    assert found(base, head) == [("gemm", "no longer fused", 4)]


@given(
    st.lists(st.integers(-9, 400), min_size=1, max_size=15), st.integers(1, 900), st.integers(1, 9)
)
def test_shares_and_the_rest_add_up_to_100_percent(growths, slowdown, most):
    base = [(f"n{n}", "Conv", 10) for n in range(len(growths))]
    head = [(f"n{n}", "Conv", 10 + growth) for n, growth in enumerate(growths)]
    causes = rank_causes([node_changes(rows(*base), rows(*head))], slowdown=slowdown, worsening=1)
    assert all(0 < cause.share <= 1 for cause in causes)
    assert sum(cause.share for cause in causes) <= 1 + 1e-9
    case = CaseComparison(
        **dict.fromkeys(["id", "workload", "engine"], "a"),
        verdict="regressed",
        causes=causes,
        explanation=Explanation(slowdown=slowdown, unexplained=0),
    )
    assert sum(int(line.partition("%")[0]) for line in cause_lines(case, most=most)) == 100


def noisy_launch(chance, model_growth, helper_growth):
    """Each process has a speed of its own, by 2%, and each call by 3%."""

    def side(**seconds):
        speed = chance.gauss(1, 0.02)
        return [
            {"stage": "", "name": name, "op": name, "shapes": ""}
            | {"seconds": [each * speed * chance.gauss(1, 0.03) for _ in range(20)]}
            for name, each in seconds.items()
        ]

    after = side(model=100 + model_growth, helper=2 + helper_growth)
    return node_changes(side(model=100, helper=2), after)


@pytest.mark.parametrize(("model", "helper", "blamed"), [(0, 10, ["helper"]), (12, 0, ["model"])])
def test_a_large_part_is_not_blamed_for_its_process_being_slow(model, helper, blamed):
    chance, right = random.Random(1), 0
    for _ in range(100):
        launches = [noisy_launch(chance, model, helper) for _ in range(3)]
        causes = rank_causes(launches, slowdown=model + helper, worsening=(model + helper) / 102)
        right += [cause.name for cause in causes] == blamed
    assert right >= 95
