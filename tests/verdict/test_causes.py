from perfsuite.verdict.causes import rank_causes


def rows(*nodes):
    return [
        {"stage": "m", "name": name, "op": op, "shapes": "1x8", "seconds": [seconds] * 3}
        for name, op, seconds in nodes
    ]


def found(base, head):
    causes = rank_causes(rows(*base), rows(*head))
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
