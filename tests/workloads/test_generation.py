"""The generation workload, on torch and onnxruntime-genai."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import jobs
from support.language_models import save_llama, save_t5
from support.project import QUICK

from perfsuite.errors import CaseError, MatrixError
from perfsuite.workloads import language_files as files
from perfsuite.workloads.generation.answers import Answer, follow
from perfsuite.workloads.generation.options import GenerationOptions
from perfsuite.workloads.generation.prompts import Prompts

pytestmark = pytest.mark.engines

TORCH, GENAI = {"kind": "torch"}, {"kind": "onnxruntime-genai"}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def tokenizer(llama):
    return files.load_tokenizer(llama / "tokenizer.json")


def load(folder, engine=TORCH, **keys):
    sizes = {"prompt_tokens": 24, "new_tokens": 12}
    return jobs.load({"kind": "generation", "model": str(folder), **sizes, **keys}, engine)


def ids(job):
    return job.outputs({})["text"]["ids"]


def test_prompts_are_real_text_of_one_length_and_never_share_a_long_start(tokenizer):
    prompts = Prompts.of(GenerationOptions(model="m", prompt_tokens=900), tokenizer)
    made = [prompts.prompt(n) for n in range(1000)]
    assert {len(each) for each in made} == {900}
    assert len({tuple(each[:4]) for each in made}) == 1000
    assert tokenizer.decode(made[21]).startswith("12. The fox waited at the edge of the wood")


def test_own_prompts_come_in_turn_at_their_own_length_or_the_given_one(tokenizer):
    def texts(**keys):
        options = GenerationOptions(model="m", prompts=["the sea", "a long winter"], **keys)
        return [tokenizer.decode(Prompts.of(options, tokenizer).prompt(n)) for n in range(3)]

    assert texts() == ["0.\nthe sea", "1.\na long winter", "2.\nthe sea"]
    assert texts(numbered=False) == ["the sea", "a long winter", "the sea"]
    assert texts(prompt_tokens=20)[0].startswith("0.\nthe seathe sea")


@pytest.mark.parametrize(
    ("keys", "error", "words"),
    [
        ({"prompt_tokens": 250}, CaseError, "past the context of .* which is 256 tokens"),
        ({"prompt_tokens": None, "prompts": "the sea " * 200}, CaseError, "past the context"),
        ({"prompt_tokens": 10**9}, MatrixError, "The limit is 10,000,000"),
        ({"prompts": ["a", " "]}, MatrixError, "is empty"),
        ({"prompt_tokens": None, "prompts": "a", "batch_size": 2}, MatrixError, "one length"),
    ],
)
def test_what_cannot_be_generated_is_refused_before_the_load(llama, keys, error, words):
    with pytest.raises(error, match=words):
        load(llama, **keys)


def test_it_is_greedy_and_of_full_length_whatever_the_models_config_says(llama, tmp_path):
    (plain,) = ids(load(llama))
    sampling = {"do_sample": True, "temperature": 5.0, "num_beams": 3, "max_length": 26}
    assert ids(load(save_llama(tmp_path / "a", **sampling))) == [plain]
    (unended,) = ids(load(save_llama(tmp_path / "b", eos_token_id=plain[3])))
    assert (len(unended), plain[3] in unended) == (12, False)


def test_the_rest_of_the_models_config_applies(llama, tmp_path):
    (plain,) = ids(load(llama))
    assert plain[0] not in ids(load(save_llama(tmp_path, suppress_tokens=[plain[0]])))[0]


@pytest.mark.parametrize("save", [save_llama, save_t5])
def test_a_batch_follows_its_own_tokens_and_misses_just_a_changed_one(tmp_path, save):
    job = load(save(tmp_path), batch_size=2)
    text = job.text_to_follow(0)
    rows = job.follow(text, 0, as_control=False)
    assert [each["agrees"] for each in rows] == [[True] * 12] * 2
    assert max(max(each["divergences"]) for each in rows) < 1e-4
    text["answers"][1]["ids"][-1] += 1
    rows = job.follow(text, 0, as_control=False)
    assert [each["agrees"] for each in rows] == [[True] * 12, [True] * 11 + [False]]
    assert min(each["divergences"][0] for each in job.follow(text, 0, as_control=True)) > 1e-3


@given(st.lists(st.booleans(), min_size=1, max_size=60))
def test_following_finds_every_miss_and_no_other(agrees):
    expected = Answer(list(range(len(agrees))), ["x"] * len(agrees))

    def answer(begun, count):
        tokens = list(begun[0])
        for place in range(len(tokens), len(tokens) + count):
            tokens.append(place if agrees[place] and -1 not in tokens else -1)
        return [Answer(tokens[-count:], ["x"] * count)]

    assert follow([expected], answer, most=60)[0]["agrees"] == agrees
    unfed = follow([expected], answer, most=60, can_be_fed=False)[0]["agrees"]
    assert unfed == agrees[: [*agrees, False].index(False) + 1]


def test_torchs_options_take_effect(llama):
    job = load(llama, {**TORCH, "dtype": "bf16", "attention": "eager"})
    module = job._loaded["model"].module
    assert (str(module.dtype), module.config._attn_implementation) == ("torch.bfloat16", "eager")
    assert job.outputs({})["text"]["precision"] == "bfloat16"
    with pytest.raises(CaseError, match="only for generation"):
        jobs.load({"kind": "conv", "shape": [1, 1, 4, 4, 1, 1]}, {**TORCH, "attention": "eager"})


def test_a_tokenizer_without_its_single_file_is_converted(tmp_path, tokenizer):
    folder = save_llama(tmp_path)
    (folder / "tokenizer.json").unlink()
    with pytest.raises(CaseError, match="has no tokenizer"):
        load(folder)
    tokenizer.model.save(str(folder))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "GPT2Tokenizer"}))
    assert len(ids(load(folder))[0]) == 12


def test_genai_gives_torchs_tokens_and_builds_once(llama, tmp_path):
    job = load(llama, GENAI, batch_size=2)
    assert ids(job) == ids(load(llama, batch_size=2))
    assert not load(llama, GENAI).events
    with pytest.raises(CaseError, match="only decoder-only"):
        load(save_t5(tmp_path), GENAI)


def test_genai_applies_the_models_penalty_and_reads_a_prompt_that_has_its_padding(tmp_path):
    import numpy as np

    folder = save_llama(tmp_path, repetition_penalty=3.0, pad_token_id=1)
    prompts = np.array([[50, 1, 60, 70, 1]])
    ours, torchs = (load(folder, each) for each in (GENAI, TORCH))
    for inputs in ({}, {"prompts": prompts}):
        assert ours.outputs(inputs)["text"]["ids"] == torchs.outputs(inputs)["text"]["ids"]
    (row,) = ours.follow(torchs.text_to_follow(0), 0, as_control=False)
    assert max(row["divergences"]) < 1e-4


def test_genai_takes_no_load_as_it_holds_the_gil(project):
    write_matrix(project, 'it.kind = "onnxruntime-genai"')
    project.append("perfsuite.toml", "load.concurrency = 2")
    assert project.perfsuite("list").code == 2


def write_matrix(project, engines, defaults=QUICK):
    project.matrix(
        f'[engines]\n{engines}\n[workloads.chat]\nkind = "generation"\nmodel = "model"\n'
        'prompt_tokens = 24\nnew_tokens = 12\n[[matrix]]\nworkload = "chat"\nengine = "it"\n',
        defaults=defaults,
    )


@pytest.mark.slow
def test_other_tokens_fail_a_comparison_in_any_precision(project):
    save_llama(project.root / "model")
    write_matrix(project, 'it.kind = "torch"\nhalf = { kind = "torch", dtype = "bf16" }')
    project.edit("perfsuite.toml", 'engine = "it"', 'engine = ["it", "half"]')
    project.commit()
    save_llama(project.root / "model", seed=1)
    outcome = project.perfsuite("compare", "main")
    assert outcome.code == 1
    assert "has changed, and token 1 is '" in outcome.cases["chat-it"]["reason"]
    assert "not within kl = 0.02, the default for bfloat16" in outcome.cases["chat-half"]["reason"]


def test_a_profile_tells_the_phase_and_the_module(llama, tmp_path):
    import time

    job = load(llama)
    slow = job._loaded["model"].module.model.layers[1].mlp
    slow.register_forward_hook(lambda _, given, out: time.sleep(0.05 * (out.shape[1] == 1)))
    job.profile()
    top = max(job.end_profile(tmp_path), key=lambda row: row["seconds"])
    assert (top["stage"], top["name"]) == ("decode", "model.layers.1.mlp")
