"""Conversations and answer lengths in a generation workload's dataset."""

import json
from pathlib import Path

import pytest
from support import jobs
from support.language_models import save_llama
from support.toy_model import save_toy

from perfsuite.errors import CaseError
from perfsuite.job import Job
from perfsuite.workloads.generation.conversations import chat_template, messages_in

TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>"
ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
SHAREGPT = [
    {"from": "system", "value": "Be brief."},
    {"from": "human", "value": "Why?"},
    {"from": "gpt", "value": "Because."},
]


@pytest.mark.parametrize(
    "sample",
    [
        {"messages": ASKED},
        {"id": 1, "conversations": SHAREGPT},
        {"messages": json.dumps(ASKED)},
        [ASKED[0], {"role": "user", "content": [{"type": "text", "text": "Why?"}]}],
    ],
)
def test_a_conversation_is_read_up_to_its_last_question(sample):
    assert messages_in(sample) == ASKED


def requests(tmp_path, samples, template=TEMPLATE, name="d.jsonl", **keys):
    """Give each call's prompt and length, and the notes. No engine is loaded for that."""
    text = samples if isinstance(samples, str) else "\n".join(map(json.dumps, samples))
    (tmp_path / name).write_text(text)
    save_toy(tmp_path / "toy", template, max_position_embeddings=100)
    workload = {"kind": "generation", "model": "toy", "dataset": name, **keys}
    spec = jobs.spec_of(workload, {"kind": "server", "command": "serve {port}"}, tmp_path)
    notes = []
    job = Job(spec, lambda _, note: notes.append(note))
    job.prepare()
    made = [job._workload._request_at(n, n + 1) for n in range(job._workload.distinct_inputs())]
    return [(bytes(each["prompts"][0]).decode(), each["new_tokens"]) for each in made], notes


def test_it_goes_through_the_template_with_its_number_inside(tmp_path):
    made, notes = requests(tmp_path, [{"conversations": SHAREGPT}, "plain"])
    assert made == [("<system>1.\nBe brief.<user>Why?<assistant>", 32), ("2.\nplain", 32)]
    assert not notes


def test_without_a_template_the_contents_are_joined_and_a_note_says_so(tmp_path):
    made, notes = requests(tmp_path, [{"messages": ASKED}], template=None, numbered=False)
    assert made == [("Be brief.\nWhy?", 32)]
    assert "no chat template" in notes[0]


def test_a_sample_gives_its_own_length_beside_any_field(tmp_path):
    table = "question,Output Tokens\nwhy not,0.2E+01\nhow so,20.0\nwhat for,\n"
    made, _ = requests(tmp_path, table, name="d.csv", field="question")
    assert [length for _, length in made] == [2, 20, 32]


@pytest.mark.parametrize(
    ("sample", "words"),
    [
        ({"prompt": "a", "max_tokens": -1}, "'max_tokens' is -1"),
        ({"prompt": "a", "max_tokens": "1.000"}, "no number of tokens"),
        ({"prompt": "a", "max_tokens": 99}, "with 99 new ones is past the context"),
        ({"messages": [{"content": "a"}]}, 'needs a "role"'),
        ({"messages": [{"role": "assistant", "content": "a"}]}, "nothing to be answered"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "other than text"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "template refuses it: no tools"),
    ],
)
def test_a_bad_sample_is_named_before_anything_is_loaded(tmp_path, sample, words):
    template = "{{ raise_exception('no tools') if messages[0].role == 'tool' else 'a' }}"
    with pytest.raises(CaseError, match=f"d.jsonl, line 2: .*{words}"):
        requests(tmp_path, ["fine", sample], template)


def test_a_template_cannot_reach_beyond_its_messages(tmp_path):
    write_out = chat_template(save_toy(tmp_path, "{{ messages.__class__.__mro__ }}"))
    with pytest.raises(ValueError, match="unsafe"):
        write_out(ASKED)


@pytest.mark.engines
def test_a_template_is_written_out_as_transformers_does_it(tmp_path):
    from transformers import AutoTokenizer

    source = (
        "{% for m in messages %}\n  {% if m.role == 'tool' %}{% continue %}{% endif %}\n"
        "  {%- generation %}{{ m | tojson }}{% endgeneration -%}\n{{ eos_token }}\n{% endfor %}\n"
        "{% if add_generation_prompt %}Answer:{% endif %}"
    )
    Path(save_llama(tmp_path), "chat_template.jinja").write_text(source)
    messages = [*ASKED, {"role": "tool", "content": "x"}, {"role": "user", "content": "<é>"}]
    theirs = AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True
    )
    assert chat_template(tmp_path)(messages) == theirs
