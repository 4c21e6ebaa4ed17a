from types import SimpleNamespace

import pytest

from perfsuite.results.comparison import Cause
from perfsuite.verdict.causes import more_telling
from perfsuite.verdict.node_changes import without_layer_numbers
from perfsuite.verdict.tokens import TextJudge, needs_following


def judge_text(expected, actual, agrees, top1):
    judge = TextJudge(top1)
    problem = judge.add(expected, actual, agrees, "") or judge.problem()
    return SimpleNamespace(problem=problem, note="".join(judge.notes()), **judge.figures())


def text(*pieces, ids=True, precision="float32"):
    numbers = [[sum(map(ord, each)) for each in pieces]] if ids else None
    return {"pieces": [list(pieces)], "ids": numbers, "precision": precision}


CAT = text("The", " cat", " sat")


def test_float32_must_match_and_names_the_first_token_that_differs():
    assert judge_text(CAT, CAT, None, None).problem is None
    dog = text("The", " dog", " ran")
    assert not needs_following(CAT, dog, None)
    problem = judge_text(CAT, dog, None, None).problem
    assert problem == "token 2 is ' dog' (id 346), not ' cat' (id 344), after 'The'"


def test_a_server_without_ids_is_held_to_the_text_however_it_is_chunked():
    assert judge_text(CAT, text("The c", "at sat", ids=False), None, None).problem is None
    problem = judge_text(CAT, text("The cat s", "at down", ids=False), None, None).problem
    assert problem == "token 4 is ' down', not '', after 'The cat sat'"
    problem = judge_text(CAT, text("The car", " sat", ids=False), None, None).problem
    assert problem == "token 2 is ' car', not ' cat', after 'The'"


@pytest.mark.parametrize(
    ("precision", "top1", "hits", "passes"),
    [
        ("bfloat16", None, 24, True),
        ("bfloat16", None, 23, False),
        ("int4", None, 11, True),
        ("int4", None, 10, False),
        ("int4", 0.9, 28, False),
        ("float32", 0.9, 29, True),
    ],
)
def test_below_float32_enough_next_tokens_must_agree(precision, top1, hits, passes):
    dog = text("The", " dog", " ran", precision=precision)
    assert needs_following(CAT, dog, top1)
    found = judge_text(CAT, dog, [[True] * hits + [False] * (32 - hits)], top1)
    assert (found.problem is None, found.top1) == (passes, hits / 32)


def test_it_says_so_where_it_cannot_check():
    untold, dog = text("The cat", ids=False), text("The", " dog", precision="int8")
    assert not needs_following(untold, dog, None)
    assert "was not checked" in judge_text(untold, dog, None, None).note


def test_layers_are_named_together_unless_one_stands_out():
    rows = [
        {"stage": stage, "name": f"layers.{n}.mlp.0", "op": "Mlp", "seconds": [n, 1]}
        for stage in ("prefill", "decode")
        for n in range(12)
    ]
    folded = [(r["stage"], r["name"], r["seconds"]) for r in without_layer_numbers(rows)]
    assert folded == [(stage, "layers.*.mlp.0", [66, 12]) for stage in ("prefill", "decode")]
    one = [Cause(name="layers.3.mlp", delta=1)]
    for delta, name in ((12, "layers.*.mlp"), (1.2, "layers.3.mlp")):
        assert more_telling(one, [Cause(name="layers.*.mlp", delta=delta)])[0].name == name
