"""Datasets and cycles."""

import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import jobs
from support.language_models import save_llama, save_tokenizer
from support.models import save_matmul
from support.project import GATE, PLAIN_ENGINE

from perfsuite.errors import CaseError
from perfsuite.sdk.dataset import Dataset
from perfsuite.sdk.samples import lines

VALUES = st.recursive(st.text() | st.integers(), lambda inner: st.lists(inner, max_size=3))
TORCH, ORT = {"kind": "torch"}, {"kind": "onnxruntime"}


@given(
    st.lists(VALUES, min_size=1, max_size=5),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \r\n\t\r\n"]),
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path_factory, values, encoding, end):
    path = tmp_path_factory.getbasetemp() / "saved.jsonl"
    path.write_bytes(end.join(json.dumps(v, ensure_ascii=False) for v in values).encode(encoding))
    samples = Dataset(path)
    assert [each.value for each in samples] == values
    assert [samples[n].value for n in (len(values) - 1, 0, 0)] == [values[-1], values[0], values[0]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'1\n\n{"a": \n', "line 3 is not JSON"),
        (b'1\n"caf\xe9"\n', "line 2 is not UTF-8"),
        (b"1\r\n" * 9000 + b'"caf\xe9"\r\n', "line 9001 is not UTF-8"),
        (b"1\n" + b"2" * 200_001, "line 2 is over the limit of 200,000"),
        (b"[" * 100_000, "line 1 is not JSON"),
        (b"\xef\xbb\xbf\r\n", "has no samples"),
        (b"", "has no samples"),
    ],
    ids=range(7),
)
def test_a_bad_dataset_is_refused_before_the_load(tmp_path, monkeypatch, content, words):
    monkeypatch.setattr(lines, "LONGEST_SAMPLE", 200_000)
    (tmp_path / "d.jsonl").write_bytes(content)
    with pytest.raises(CaseError, match=words):
        jobs.load({"kind": "python", "factory": "no:ne", "dataset": "d.jsonl"}, TORCH, tmp_path)


def test_joined_files_read_like_one(tmp_path):
    (path := tmp_path / "d.jsonl").write_bytes(b"\xef\xbb\xbf1\r\n\xef\xbb\xbf2\r\n\x1a")
    assert list(Dataset(path)) == [("line 1", 1), ("line 2", 2)]


def test_reading_keeps_nothing(tmp_path):
    (path := tmp_path / "d.jsonl").write_text(f'"{"x" * 1000}"\n' * 5000)
    tracemalloc.start()
    samples = Dataset(path)
    assert sum(len(samples[n].value) for n in range(5000)) == 5_000_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000


def calls(job, count):
    """The name and the outputs of each."""
    made = []
    for _ in range(count):
        result = job._workload.named(job.next_call()())
        made.append((job.latest_input(), result))
    return made


def test_an_onnx_model_goes_through_a_folder_in_the_order_of_its_numbers(tmp_path):
    save_matmul(tmp_path / "net.onnx", ("batch", 64))
    (folder := tmp_path / "d").mkdir()
    np.save(folder / "2.npy", np.ones(64))
    np.savez(folder / "10.npz", x=np.full((3, 64), 5), label=7)
    (folder / "._2.npy").write_text("not an array")
    workload = {"kind": "onnx", "path": "net.onnx", "dataset": "d"}
    seen = [(name, out["y"].sum()) for name, out in calls(jobs.load(workload, ORT, tmp_path), 3)]
    assert seen == [("2.npy", 128), ("10.npz", 1920), ("2.npy", 128)]
    np.savez(folder / "11.npz", z=1)
    with pytest.raises(CaseError, match=r"11\.npz: none of its keys"):
        calls(jobs.load(workload, ORT, tmp_path), 3)


def test_an_onnx_model_goes_through_a_cycle(tmp_path):
    save_matmul(tmp_path / "net.onnx", ("batch", 64))
    job = jobs.load({"kind": "onnx", "path": "net.onnx", "cycle": {"batch": [1, 5]}}, ORT, tmp_path)
    seen = [(name, len(out["y"])) for name, out in calls(job, 3)]
    assert (seen, job.facts()["items"]) == ([("batch=1", 1), ("batch=5", 5), ("batch=1", 1)], 3)


@pytest.mark.parametrize(
    "engine", [TORCH, pytest.param(ORT, marks=pytest.mark.slow)], ids=["torch", "ort"]
)
def test_a_transformers_model_takes_texts_and_sizes(tmp_path, engine):
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=320, intermediate_size=16, **sizes)).save_pretrained(tmp_path)
    save_tokenizer(tmp_path)
    (tmp_path / "d.jsonl").write_text(
        '"1234"\n{"text": "1234567"}\n{"input_ids": [5], "attention_mask": [1]}'
    )
    for keys, lengths in (
        ({"dataset": "d.jsonl"}, [4, 7, 1]),
        ({"cycle": {"sequence_length": [1, 9]}}, [1, 9, 1]),
    ):
        job = jobs.load({"kind": "transformers", "model": ".", **keys}, engine, tmp_path)
        assert [out["last_hidden_state"].shape[1] for _, out in calls(job, 3)] == lengths


def test_generation_takes_prompts_from_a_dataset_and_sizes_from_a_cycle(tmp_path):
    workload = {"kind": "generation", "model": str(save_llama(tmp_path)), "new_tokens": 3}
    (tmp_path / "d.jsonl").write_text('"the sea"\n\n{"prompt": "a long winter"}')
    job = jobs.load(workload | {"dataset": "d.jsonl"}, TORCH, tmp_path)
    first, second = (job.outputs_at(n)["text"]["ids"] for n in (0, 1))
    assert (job.latest_input(), first != second) == ("line 3", True)
    assert [each["ids"] for each in job.text_to_follow(1)["answers"]] == second
    job = jobs.load(workload | {"cycle": {"new_tokens": [2, 4]}}, TORCH, tmp_path)
    assert [job.next_call()().shape[1] for _ in range(3)] == [2, 4, 2]
    (tmp_path / "d.jsonl").write_text(f'"the sea"\n"{"the sea " * 200}"')
    with pytest.raises(CaseError, match=r"line 2: a prompt of .* past the context"):
        jobs.load(workload | {"dataset": "d.jsonl"}, TORCH, tmp_path)


BENCH = """
import time

def slow_for(number): return 0.002
def answer(number): return number % 2
def sized(n): return 0.002

def lookup():
    return lambda sample: (time.sleep(slow_for(sample["n"])), answer(sample["n"]))[1]

def plain():
    return lambda sample: (time.sleep(0.002), answer(sample["n"]))[1]

def shapes():
    return lambda n: time.sleep(sized(n))

def accuracy(pairs):
    hits = [output == sample["n"] % 2 for sample, output in pairs]
    return sum(hits) / len(hits)
"""


def traffic_project(project, blocks):
    project.write("bench.py", BENCH)
    project.write("d.jsonl", "".join(f'{{"n": {n}}}\n' for n in range(1, 21)))
    project.matrix(
        f"{PLAIN_ENGINE}[workloads]\n"
        'lookup = { kind = "python", factory = "bench:lookup", dataset = "d.jsonl" }\n'
        + "".join(
            f'{name} = {{ kind = "python", factory = "bench:plain", dataset = "d.jsonl" }}\n'
            for name in ("exact", "scored", "strict")
        )
        + 'shapes = { kind = "python", factory = "bench:shapes", cycle.n = [2, 16] }\n'
        + "".join(
            f'[[matrix]]\nworkload = "{k}"\nengine = "plain"\n{v}\n' for k, v in blocks.items()
        ),
        defaults=GATE.replace('["latency"]', '["throughput"]'),
    )
    project.commit()


def test_a_comparison_names_the_sample_and_the_size_that_slowed(project):
    traffic_project(project, {"lookup": "", "shapes": ""})
    project.edit(
        "bench.py", "number): return 0.002", "number): return 0.2 if number == 7 else 0.002"
    )
    project.edit("bench.py", "n): return 0.002", "n): return 0.001 * n")
    outcome = project.perfsuite("compare", "main", "--html", project.root.parent / "r.html")
    lookup, shapes = (outcome.cases[f"{name}-plain"] for name in ("lookup", "shapes"))
    assert (lookup["verdict"], shapes["verdict"]) == ("regressed", "regressed")
    assert lookup["inputs"][0]["name"] == "line 7"
    assert [each["name"] for each in shapes["inputs"]] == ["n=2", "n=16"]
    assert shapes["head"]["details"]["by_input"]["n=16"] >= 0.016
    assert [c["head"]["details"]["inputs_are"] for c in (lookup, shapes)] == ["samples", "sizes"]
    assert all(name in outcome.output for name in ("line 7", "n=2", "n=16"))


def test_every_sample_of_heads_dataset_is_checked_and_one_score_judges_both_sides(project):
    score = 'tolerance = {{ score = "bench:accuracy", drop = {} }}'.format
    traffic_project(project, {"exact": "", "scored": score(0.2), "strict": score(0.01)})
    project.append("d.jsonl", "\n".join(['{"n": 99}'] * 5))
    project.edit("bench.py", "return number % 2", "return number % 2 + (number == 99)")
    outcome = project.perfsuite("compare", "main")
    exact, scored, strict = (outcome.cases[f"{n}-plain"] for n in ("exact", "scored", "strict"))
    assert exact["reason"].startswith("line 22: output 'output' differs: it is 2, not 1 (5 of 25")
    assert (scored["verdict"], strict["verdict"]) == ("unchanged", "wrong")
    assert "bench:accuracy is 0.8 ± 0.1" in strict["reason"]


def test_one_flipped_sample_does_not_fail_a_score(project):
    traffic_project(project, {"strict": 'tolerance.score = "bench:accuracy"'})
    project.edit("bench.py", "return number % 2", "return number % 2 + (number == 7)")
    case = project.perfsuite("compare", "main").only
    assert case["verdict"] == "unchanged", case["reason"]
    assert "bench:accuracy is 0.95 ± 0.082, against 1" in case["notes"]


def test_a_check_goes_through_the_dataset_too(project):
    traffic_project(project, {"exact": 'reference = "other"'})
    project.append("perfsuite.toml", '[engines.other]\nkind = "python"\nenv.ODD = "13"')
    project.edit("bench.py", "import time", "import os, time")
    project.edit("bench.py", "return number % 2", 'return str(number) == os.getenv("ODD")')
    assert "against other: line 13: output" in project.perfsuite("check").only["reason"]
    project.append("perfsuite.toml", "[defaults.tolerance]\ntop1 = 0.9")
    outcome = project.perfsuite("check")
    assert (outcome.code, outcome.only["metrics"]["top1"]["samples"]) == (0, [[0.95]])
