"""Whole checks and comparisons of generated text, on stand-ins for servers."""

import pytest
from support.project import GATE
from support.toy_model import save_toy, toy_matrix

pytestmark = pytest.mark.engines

SOUND, FAULTS = "--noise 0.03", ("--noise 0.6", "--ignores-prompt", "--samples")


def compare(project, before, after, *, dtype="bfloat16", defaults=GATE, **more):
    save_toy(project.root / "toy", dtype=dtype)
    project.matrix(toy_matrix({"it": before}, **more), defaults=defaults)
    project.commit()
    project.matrix(toy_matrix({"it": after}, **more), defaults=defaults)
    return project.perfsuite("compare", "main").only


@pytest.mark.parametrize("vendor", ["vllm", "sglang", "tgi", "chat"])
def test_rounding_passes_and_each_fault_fails_whatever_the_server_tells(project, vendor):
    save_toy(project.root / "toy", dtype="bfloat16")
    engines = {"reference": vendor, "sound": f"{vendor} {SOUND}"}
    engines |= {f"fault{n}": f"{vendor} {each}" for n, each in enumerate(FAULTS)}
    project.matrix(toy_matrix(engines, "prompt_tokens = 16\nnew_tokens = 64"))
    cases = project.perfsuite("check").cases
    assert [each["status"] for each in cases.values()] == ["ok"] * 2 + ["failed"] * 3, cases
    assert ("kl" in cases["chat-sound"]["metrics"]) == (vendor in ("vllm", "sglang"))
    assert "top1" in cases["chat-sound"]["metrics"], "the text is to differ, and be followed"


def test_an_answer_that_ends_where_the_reference_would_have_is_equal(project):
    save_toy(project.root / "toy")
    engines = {"fixed": "vllm --ends-at 5", "same": "tgi --ends-at 5", "early": "tgi --ends-at 2"}
    project.matrix(toy_matrix(engines))
    assert [each["status"] for each in project.perfsuite("check").cases.values()] == [
        "ok",
        "ok",
        "failed",
    ]


def test_a_server_that_no_longer_ends_its_answers_is_wrong(project):
    case = compare(project, "tgi --ends-at 3", "tgi")
    assert case["verdict"] == "wrong", case["reason"]


def test_a_coarser_precision_is_a_loosened_limit(project):
    case = compare(project, "vllm", 'vllm --noise 0.6; precision = "int4"')
    assert case["verdict"] == "accepted", case["reason"]
    assert "precision from the default to int4" in str(case["accepted"])


def test_text_that_cannot_be_checked_is_an_error(project):
    case = compare(project, "tgi", "tgi --noise 0.6", block="tolerance.kl = 1")
    assert case["verdict"] == "error"
    assert "cannot be checked" in case["reason"]
    assert "repeatable = false" in case["reason"]


def test_longer_answers_at_the_same_speed_are_no_regression(project):
    defaults = '[defaults]\nthreshold = "100%"\nmin_time = "10ms"\nmin_samples = 3\n'
    defaults += 'max_warmup = "1ms"\ngate = ["latency", "time_to_first_token", "time_per_token"]\n'
    case = compare(
        project,
        "tgi --token-seconds 0.01 --ends-at 3",
        "tgi --token-seconds 0.01",
        workload="prompt_tokens = 16\nnew_tokens = 16\nrepeatable = false",
        defaults=defaults,
    )
    assert case["verdict"] == "unchanged", case["reason"]
    assert [*case["metrics"]] == ["time_to_first_token", "time_per_token"]
    assert "compared by token" in str(case["notes"])
