"""Text below float32, judged by how an engine follows the reference's answers."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfsuite.matrix.tables import Tolerance
from perfsuite.verdict.following import Following, Mean, TextLimits
from perfsuite.workloads.generation.answers import divergence


def limits(*precisions, roundings=("", ""), stated=(None, None), **tolerance):
    texts = [{"precision": p, "rounding": r} for p, r in zip(precisions, roundings, strict=True)]
    return TextLimits.of(texts, stated, Tolerance(**tolerance))


def answers(share, kl=None, count=16, steps=32, seed=0):
    chance = random.Random(seed)
    return [
        {
            "agrees": [chance.random() < share for _ in range(steps)],
            "divergences": [kl and chance.expovariate(1 / kl) for _ in range(steps)],
        }
        for _ in range(count)
    ]


def problem(own, by, control=None):
    has_kl = own[0]["divergences"][0] is not None
    following = Following([""] * len(own), own, control or answers(0.35, 1.7 if has_kl else None))
    return following.past_limits(by) or following.like_the_control()


def test_the_coarser_side_decides_and_a_stated_precision_wins():
    assert limits("float32", "float32") is None
    assert limits("float32", "float16", stated=("float32", "float32")) is None
    assert limits("int8", "bfloat16").precision == "int8"
    assert limits("float32", "float32", top1=0.9) == TextLimits(None, 0.9)


def test_int4_gets_its_room_only_where_the_weights_were_rounded_anew():
    same, other = (limits("int4", "int4", roundings=("a", each)) for each in "ab")
    assert same.kl == limits("int8", "int8").kl < other.kl
    assert limits("int4", "int4", roundings="aa", stated=("int4", "int4")) == other


@pytest.mark.parametrize(
    ("precision", "share", "kl", "passes"),
    [
        ("bfloat16", 0.97, 0.002, True),
        ("bfloat16", 0.97, None, True),
        ("bfloat16", 0.95, 0.09, False),
        ("bfloat16", 0.8, None, False),
        ("bfloat16", 0.7, 0.002, False),
        ("int4", 0.66, 0.26, True),
        ("int4", 0.7, None, True),
        ("int4", 0.3, 2, False),
    ],
)
def test_each_precision_has_its_limits(precision, share, kl, passes):
    assert (problem(answers(share, kl), limits("float32", precision)) is None) == passes


def test_what_an_answer_to_another_prompt_gets_fails_within_any_limit():
    found = problem(answers(0.6), limits("int4", "int4", top1=0.1), control=answers(0.6, seed=1))
    assert "after another prompt it comes about as close" in found


def test_one_answer_that_is_far_off_is_not_lost_among_many():
    own = answers(0.99, count=500) + answers(0.1, count=1)
    assert "it picks only" in problem(own, limits("float32", "bfloat16"))


def test_an_interval_takes_an_answer_as_one_observation():
    """The answers differ among themselves, so counting tokens would make it far too narrow."""
    chance, held = random.Random(0), 0
    for _ in range(300):
        rows = [answers(chance.uniform(0.4, 1), count=1, seed=chance.random()) for _ in range(16)]
        mean = Mean.of_ratio([(sum(row["agrees"]), 32) for (row,) in rows])
        held += abs(mean.value - 0.7) <= mean.margin
    assert 0.92 <= held / 300 <= 0.99


@given(st.integers(0, 1000), st.floats(0.01, 3))
def test_the_likeliest_tokens_give_most_of_the_true_divergence(seed, noise):
    chance = random.Random(seed)
    logits = [chance.gauss(0, 4) for _ in range(200)]

    def logs(values):
        total = math.log(sum(map(math.exp, values)))
        return {str(token): value - total for token, value in enumerate(values)}

    def listed(every):
        return dict(sorted(every.items(), key=lambda each: -each[1])[:20])

    p, q = logs(logits), logs([each + chance.gauss(0, noise) for each in logits])
    true = sum(math.exp(p[token]) * (p[token] - q[token]) for token in p)
    assert divergence(listed(p), listed(p)) == pytest.approx(0, abs=1e-9)
    assert 0.3 * true - 0.01 <= divergence(listed(p), listed(q)) <= 1.2 * true + 0.01
