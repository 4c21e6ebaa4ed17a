"""The forms that a dataset may have."""

import csv
import gzip
import io
import json
import os
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import jobs
from support.models import save_matmul

from perfsuite.base.extras import extras_for
from perfsuite.errors import CaseError
from perfsuite.sdk.components import TensorType
from perfsuite.sdk.dataset import Dataset
from perfsuite.sdk.samples import fields, json_files, lines
from perfsuite.sdk.samples.tensors import as_input

LEAVES = st.text() | st.integers() | st.floats(allow_nan=False) | st.none()
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3))
CELLS = st.text('ab é世,;\t"\n', max_size=6)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
ENDS = st.sampled_from(["\n", "\r\n", "\r"])
REVIEWS = 'id,text,label\n1,"Good, and cheap",pos\n2,It broke at once,neg\n'


def saved(folder, name, text, encoding="utf-8", end="\n"):
    content = text if isinstance(text, bytes) else text.replace("\n", end).encode(encoding)
    (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return Dataset(folder / name)


def values(dataset):
    return [sample.value for sample in dataset]


@given(
    st.lists(VALUES, min_size=1, max_size=5),
    st.sampled_from([None, 2]),
    ENCODINGS,
    ENDS,
    st.sampled_from(["d.json", "D.JSON.gz"]),
    st.integers(1, 9),
)
def test_an_array_reads_the_same_however_it_was_saved_and_wherever_a_read_ends(
    tmp_path_factory, samples, indent, encoding, end, name, chunk
):
    text = json.dumps(samples, indent=indent, ensure_ascii=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_files, "_CHUNK", chunk)
        assert values(saved(tmp_path_factory.getbasetemp(), name, text, encoding, end)) == samples


@given(
    st.integers(1, 3).flatmap(lambda n: st.lists(st.tuples(*[CELLS] * n), min_size=1, max_size=4)),
    st.sampled_from([("d.csv", ","), ("d.csv", ";"), ("d.csv.gz", "\t"), ("d.tsv", "\t")]),
    ENCODINGS,
    ENDS,
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path_factory, rows, form, encoding, end):
    (name, delimiter), header, text = form, ["x", "y", "z"][: len(rows[0])], io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
    dataset = saved(tmp_path_factory.getbasetemp(), name, text.getvalue(), encoding, end)
    filled = (row for row in rows if "".join(row).strip())
    assert values(dataset) == [dict(zip(header, row, strict=True)) for row in filled]


@pytest.mark.parametrize(
    ("name", "text", "samples"),
    [
        ("d.json", "[1, 2]\n[3]\n", {"line 1": [1, 2], "line 2": [3]}),
        ("d.json", '{"a": 1}\n{"a": 2}', {"line 1": {"a": 1}, "line 2": {"a": 2}}),
        ("d.json", "[1, 2]\n", {"item 1": 1, "item 2": 2}),
        ("d.jsonl", "[1, 2]\n", {"line 1": [1, 2]}),
        ("d.ndjson", "7", {"line 1": 7}),
        ("d.txt.gz", "12\n\n a b\n", {"line 1": "12", "line 3": " a b"}),
        ("d.csv", 'sep=|\na|b\n"1\n2"|3\n|\n4|5', {"line 3": ["1\n2", "3"], "line 6": ["4", "5"]}),
        ("d.csv", '# By me\n, a, b,\n0, "1, 2", 3,\n', {"line 3": ["1, 2", "3"]}),
        ("d.tsv", 'a\tb\n"No" he said\t"1\n', {"line 2": ['"No" he said', '"1']}),
    ],
)
def test_each_form_names_its_samples(tmp_path, name, text, samples):
    if "sv" in name:
        samples = {key: dict(zip("ab", cells, strict=True)) for key, cells in samples.items()}
    assert dict(saved(tmp_path, name, text)) == samples


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("d.json", b'{\n"data": [1, 2]}', "holds one value"),
        ("d.json", b"[1, 2", "item 2 is not followed by a comma"),
        ("d.json", b"[1, 2,]", "item 3 is not JSON"),
        ("d.json", b'[1, "caf\xe9"]', "item 2 is not UTF-8"),
        ("d.json", b'["' + b"x" * 900_000 + b'"]', "item 1 .* over the limit of 200,000"),
        ("d.json", b"[]", "has no samples"),
        ("d.csv", b"a,b\n1,caf\xe9\n", "line 2 is not UTF-8. Save"),
        ("d.csv", b"a,b\n1,2,3\n", "line 2 has 3 cells, and line 1 has 2"),
        ("d.csv", b'a,b\n1,"2\n3,4\n', "line 2 has a quote out of place"),
        ("d.csv", b"1.5,2\n3,4\n", "line 1 holds numbers"),
        ("d.csv", b"a,a\n3,4\n", "names two columns 'a'"),
        ("d.csv", b"My report,\na,b\n3,4\n", "line 1 has no name for a cell of line 2"),
        ("d.csv", b"My report\na,b\n3,4\n", "line 1 looks like a title"),
        ("d.xlsx", b"PK\x03\x04\x00\xff", r"not in a known form.* \.csv"),
        ("d.parquet", b"a,b", "not a readable Parquet file"),
    ],
    ids=range(15),
)
def test_what_could_be_misread_is_refused(tmp_path, monkeypatch, name, content, words):
    monkeypatch.setattr(lines, "LONGEST_SAMPLE", 200_000)
    with pytest.raises(CaseError, match=words):
        assert values(dataset := saved(tmp_path, name, content)) or dataset.size


def test_a_cut_gzip_file_is_refused(tmp_path):
    (path := tmp_path / "d.txt.gz").write_bytes(gzip.compress(b"a\n" * 1000)[:-9])
    with pytest.raises(CaseError, match="cannot be read"):
        values(Dataset(path))


@pytest.mark.parametrize("name", ["d.json", "d.csv.gz", "d.tsv", "d.txt"])
def test_reading_keeps_nothing(tmp_path, name):
    texts = ["x" * 1000] * 5000
    dataset = saved(tmp_path, name, json.dumps(texts) if "json" in name else "\n".join(texts))
    tracemalloc.start()
    assert sum(1 for _ in dataset) >= 4999
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 700_000


def arguments(folder, dataset, **keys):
    """What a callable gets of each sample, and the notes."""
    (folder / "echo.py").write_text("def make():\n    return lambda sample: [sample]\n")
    workload = {"kind": "python", "factory": "echo:make", "dataset": dataset, **keys}
    job, notes = jobs.load(workload, {"kind": "python"}, folder), []
    object.__setattr__(job._workload.context, "emit", lambda _, text: notes.append(text))
    job._workload._noted.clear()
    found = [job.next_call()()[0] for _ in range(job.facts()["inputs"])]
    job.details()
    return found, " ".join(notes)


@pytest.fixture(autouse=True)
def _finds_factories(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)


def test_a_callable_gets_the_field_or_the_one_text_column(tmp_path):
    import pyarrow.csv
    import pyarrow.parquet

    saved(tmp_path, "d.csv", REVIEWS)
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(tmp_path / "d.csv"), tmp_path / "d.parquet")
    for name in ("d.csv", "d.parquet"):
        found, notes = arguments(tmp_path, name)
        assert (found, "its 'text'" in notes) == (["Good, and cheap", "It broke at once"], True)
        assert arguments(tmp_path, name, field="label") == (["pos", "neg"], "")
    with pytest.raises(CaseError, match=r"line 2: it has no field 'txt'.*text"):
        arguments(tmp_path, "d.csv", field="txt")
    saved(tmp_path, "d.csv", "q,a\nwhy not,just so\n")
    assert arguments(tmp_path, "d.csv")[0] == [{"q": "why not", "a": "just so"}]
    saved(tmp_path, "d.jsonl", '{"n": 1, "text": "a b", "turns": [{"by": "me"}]}')
    assert arguments(tmp_path, "d.jsonl")[0][0]["n"] == 1
    assert arguments(tmp_path, "d.jsonl", field="turns.0.by")[0] == ["me"]


def test_ids_dates_and_labels_are_not_prose():
    row = {
        "id": "a-17",
        "at": "2024-01-02 10:30",
        "label": "spam",
        "body": "今日は天気がいい",
    }
    assert fields.text_column([row]) == "body"


def test_a_folder_gives_the_kind_of_file_that_it_has_most_of(tmp_path):
    names = ["cat/2.JPG", "cat/10.png", os.fsdecode(b"dog/caf\xe9.jpg")]
    for name in [*names, "mean.npy", "labels.txt", ".git/a.png"]:
        (tmp_path / "d" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "d" / name).write_text("x")
    (tmp_path / "d/cat/up").symlink_to(tmp_path / "d")
    found, notes = arguments(tmp_path, "d")
    assert found == [str(tmp_path / "d" / name) for name in names]
    assert notes.endswith("labels.txt, mean.npy")
    assert Dataset(tmp_path / "d")[2].name == r"dog/caf\xe9.jpg"


@pytest.mark.parametrize(
    ("value", "dtype", "words"),
    [
        ([1, 300], "uint8", "takes 0 to 255, not 300"),
        ([1e6, np.inf], "float16", "to 65504, not 1000000"),
        ([1, 2, 3], "float32", "axis 1 of input 'x' has the size 2, not 3"),
        ("1,5", "float32", "takes float32, not '1,5'"),
    ],
)
def test_a_value_must_fit_its_input(value, dtype, words):
    with pytest.raises(ValueError, match=words):
        as_input("x", value, TensorType(dtype, ("batch", 2)))


def test_every_sample_is_checked_and_counted_before_a_call(tmp_path):
    save_matmul(tmp_path / "net.onnx", ("batch", 64))
    workload, engine = {"kind": "onnx", "path": "net.onnx", "dataset": "d.csv"}, "onnxruntime"
    rows = [f'"{[[1] * 64] * batch}"' for batch in (1, 4, 4)]
    saved(tmp_path, "d.csv", "\n".join(["x", *rows]))
    assert jobs.load(workload, {"kind": engine}, tmp_path).facts()["items"] == 3
    saved(tmp_path, "d.csv", "\n".join(["x", *rows, "[1]"]))
    with pytest.raises(CaseError, match="line 5: axis 1"):
        jobs.load(workload | {"items": 1}, {"kind": engine}, tmp_path).facts()


def test_a_transformers_model_takes_images_through_its_processor(tmp_path):
    from PIL import Image
    from transformers import ViTConfig, ViTModel

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    ViTModel(ViTConfig(image_size=32, intermediate_size=8, **sizes)).save_pretrained(tmp_path)
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    (tmp_path / "d").mkdir()
    Image.new("L", (90, 50), 255).save(tmp_path / "d/1.png")
    workload = {"kind": "transformers", "model": ".", "dataset": "d"}
    job = jobs.load(workload, {"kind": "torch"}, tmp_path)
    pixels = job._workload.inputs_at(0)["pixel_values"]
    assert (pixels.shape, pixels.min()) == ((1, 3, 32, 32), 1)
    assert job.next_call()() is not None
    (tmp_path / "d/2.png").write_text("x")
    with pytest.raises(CaseError, match=r"2\.png: it is not a readable image"):
        jobs.load(workload, {"kind": "torch"}, tmp_path).facts()


def test_a_transformers_model_takes_sounds_at_its_own_rate(tmp_path):
    import soundfile
    from transformers import Wav2Vec2Config, Wav2Vec2FeatureExtractor, Wav2Vec2Model

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = Wav2Vec2Config(intermediate_size=8, conv_dim=[8] * 7, **sizes)
    Wav2Vec2Model(config).save_pretrained(tmp_path)
    Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    (tmp_path / "d").mkdir()
    soundfile.write(tmp_path / "d/a.flac", np.zeros((22_050, 2)), 44_100)
    workload = {"kind": "transformers", "model": ".", "dataset": "d"}
    job = jobs.load(workload, {"kind": "torch"}, tmp_path)
    assert job._workload.inputs_at(0)["input_values"].shape == (1, 8000)
    assert job.next_call()() is not None


@pytest.mark.parametrize(
    ("workload", "dataset", "extras"),
    [
        ("python", "d.parquet", {"parquet"}),
        ("python", "d", set()),
        ("transformers", "d", {"media"}),
    ],
)
def test_a_dataset_brings_the_extra_that_reads_it(workload, dataset, extras):
    assert extras_for("python", workload, dataset) - extras_for("python", workload) == extras
