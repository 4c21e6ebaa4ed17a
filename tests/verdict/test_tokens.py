from perfsuite.results.comparison import Cause
from perfsuite.verdict.causes import more_telling
from perfsuite.verdict.node_changes import without_layer_numbers
from perfsuite.verdict.tokens import text_difference


def text(*pieces, ids=True, ends=()):
    numbers = [[sum(map(ord, each)) for each in pieces]] if ids else None
    return {"pieces": [list(pieces)], "ids": numbers, "ends": [ends]}


CAT = text("The", " cat", " sat")


def test_the_first_token_that_differs_is_named():
    assert text_difference(CAT, CAT) is None
    problem = text_difference(CAT, text("The", " dog", " ran"))
    assert problem == "token 2 is ' dog' (id 346), not ' cat' (id 344), after 'The'"


def test_a_server_without_ids_is_held_to_the_text_however_it_is_chunked():
    assert text_difference(CAT, text("The c", "at sat", ids=False)) is None
    problem = text_difference(CAT, text("The cat s", "at down", ids=False))
    assert problem == "token 4 is ' down', not '', after 'The cat sat'"
    problem = text_difference(CAT, text("The car", " sat", ids=False))
    assert problem == "token 2 is ' car', not ' cat', after 'The'"


def test_an_answer_may_end_only_where_the_other_chose_to():
    ended = text("The cat", ids=False, ends=[1])
    assert text_difference(text("The", " cat", " sat", ends=[2]), ended) is None
    assert text_difference(CAT, ended) == "token 3 is '', not ' sat', after 'The cat'"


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
