import codecs
import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfsuite.errors import MatrixError, UsageError
from perfsuite.matrix.case import Part, case_id
from perfsuite.matrix.expression import parse_expression
from perfsuite.matrix.json_schema import json_schema
from perfsuite.matrix.load import MAX_BYTES, load_matrix
from perfsuite.matrix.select import select
from perfsuite.sdk import Traits

REPOSITORY = Path(__file__).parents[2]
MATRIX = """
[defaults]
threshold = "2%"
threads = 1
timeout = "10min"

[engines.ort-cpu]
kind = "onnxruntime"
provider = "cpu"

[engines.ort-cuda]
kind = "onnxruntime"
provider = "cuda"
optional = true

[engines.plain]
kind = "python"

[workloads.net]
kind = "onnx"
path = "models/réseau.onnx"
inputs.x = { shape = [1, 3, 224, 224], dist = "uniform" }

[workloads.mine]
kind = "python"
factory = "bench:make"

[[matrix]]
workload = "net"
engine = ["ort-cpu", "ort-cuda"]
budget = { latency = "80ms", peak_rss = "600MiB" }

[[matrix]]
workload = "mine"
engine = "plain"
threshold = "5%"
params = { size = [256, 512], mode = ["a", "b"] }
exclude = [{ size = 512, mode = "b" }]
"""


@pytest.fixture
def load(tmp_path):
    def load(text=MATRIX, *edit):
        if edit:
            assert edit[0] in text
            text = text.replace(*edit, 1)
        path = tmp_path / "perfsuite.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_matrix(path)

    return load


def test_lists_multiply_and_exclusions_apply(load):
    cases = load().cases
    assert [case.id for case in cases] == [
        "net-ort-cpu",
        "net-ort-cuda",
        "mine-plain-mode_a-size_256",
        "mine-plain-mode_b-size_256",
        "mine-plain-mode_a-size_512",
    ]
    assert cases[0].budget == {"latency": 0.08, "peak_rss": 600 * 2**20}
    assert [case.settings.threshold for case in cases[1:3]] == [0.02, 0.05]
    assert cases[2].workload.options["params"] == {"size": 256, "mode": "a"}
    assert cases[1].reference.name == "ort-cpu"
    assert cases[0].engine.options == {"threads": 1}


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + MATRIX.encode(),
        MATRIX.replace("\n", "\r\n").encode(),
        MATRIX.encode("utf-16"),
        codecs.BOM_UTF16_BE + MATRIX.encode("utf-16-be"),
        MATRIX.encode("cp1252"),
        MATRIX.replace('"cuda"', '"CUDA"'),
        MATRIX.replace('"cuda"', '"CUDAExecutionProvider"'),
        MATRIX.replace("80ms", "80 ms"),
        MATRIX.replace('"onnx"', '"ONNX"'),
        MATRIX.replace('engine = "plain"', 'engine = ["plain"]'),
        MATRIX.replace("threads = 1", 'threads = "1"'),
        MATRIX.replace("bench:make", "bench.py:make"),
        MATRIX.replace('[{ size = 512, mode = "b" }]', '{ size = [512], mode = "b" }'),
    ],
    ids=range(13),
)
def test_reads_the_same_however_it_was_written(load, saved):
    assert load(saved).cases == load().cases


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('provider = "cpu"', 'provder = "cpu"', "engines.ort-cpu.provder: .*mean 'provider'"),
        ('"cuda"', '"cudaa"', "engines.ort-cuda.provider: .*mean 'cuda'"),
        ('"onnxruntime"', '"onnxrutime"', "engines.ort-cpu.kind: .*mean 'onnxruntime'"),
        ('kind = "python"', "", "engines.plain.kind: is missing"),
        ("dist =", "dis =", "workloads.net.inputs.x.dis: .*mean 'dist'"),
        ("[defaults]", "[default]", "default: .*mean 'defaults'"),
        ('threshold = "2%"', "threshold = 2", "defaults.threshold: 2 is ambiguous"),
        ('threshold = "2%"', "threshold = 2%", "line 3.*The line is: threshold = 2%"),
        ("threads = 1", "threads =\u00a01", r"The line is: 'threads =\\xa01'"),
        ("threads = 1", "threads = 0", "defaults.threads: .*at least 1"),
        ("threads = 1", "threads = true", "defaults.threads: needs a whole number"),
        ("latency =", "latancy =", r"matrix\[1\].budget: .*mean 'latency'"),
        ('"80ms"', "80", r"matrix\[1\].budget: latency = 80 is ambiguous"),
        ('engine = "plain"', 'engine = "plan"', r"matrix\[2\].engine: .*mean 'plain'"),
        ('engine = "plain"', "", r"matrix\[2\].engine: is missing"),
        ('["a", "b"]', "[]", r"matrix\[2\].params.mode: is empty"),
        ('["a", "b"]', "2026-01-01", "Write it as a string"),
        ("{ size = 512,", "{ siz = 512,", r"exclude\[1\].siz: .*mean 'size'"),
        ("{ size = 512,", "{ size = 513,", "513 is not in the list"),
        ('workload = "mine"', 'workload = "net"', "needs a whole number"),
        ('"ort-cpu", "ort-cuda"', '"plain"', "'plain' .* cannot run workload 'net'"),
        ("models/", "models\\n", "backslash.*single quotes"),
        ("bench:make", "bench", "module and a function"),
        ("[256, 512]", '[256, "256", 512]', "two different cases get the id"),
        ("[256, 512]", "[" * 5000 + "]" * 5000, "nested|recursion"),
    ],
    ids=range(25),
)
def test_errors_name_the_file_the_key_and_the_fix(load, old, new, message):
    with pytest.raises(MatrixError, match=f"perfsuite.toml: .*({message})"):
        load(MATRIX, old, new)


def test_a_huge_matrix_is_refused_before_it_is_expanded(load):
    axes = ", ".join(f"p{n} = {list(range(100))}" for n in range(8))
    with pytest.raises(MatrixError, match=r"40,000,000,000,000,002 cases.*limit is 100,000"):
        load(MATRIX, "params = {", f"params = {{ {axes},")


def test_a_huge_file_is_refused(load):
    with pytest.raises(MatrixError, match="4 MiB at most"):
        load(b"#" * (MAX_BYTES + 1))


def test_overlapping_blocks_merge_only_if_they_agree(load):
    again = '[[matrix]]\nworkload = "net"\nengine = "ort-cpu"\ntags = "x"\n'
    budget = 'budget = { latency = "80ms", peak_rss = "600MiB" }'
    assert load(MATRIX + again + budget).cases[0].tags == {"x"}
    with pytest.raises(MatrixError, match="net-ort-cpu is also in an earlier block"):
        load(MATRIX + again)


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("224, 224", "224, 225", True),
        ('"uniform"', '"normal"', True),
        ("threads = 1", "threads = 2", True),
        ('provider = "cpu"', 'session.optimization = "basic"', True),
        ('provider = "cpu"', "", False),
        ("é", "e\N{COMBINING ACUTE ACCENT}", False),
        ('provider = "cpu"', 'requires = "onnxruntime==1.20.0"', False),
        ('"80ms"', '"90ms"', False),
    ],
)
def test_the_fingerprint_covers_the_job_and_not_what_is_under_test(load, old, new, changes):
    edited = load(MATRIX, old, new).cases[0].fingerprint
    assert (edited != load().cases[0].fingerprint) == changes


def test_fingerprints_stay_the_same_across_releases(load):
    assert load().cases[0].fingerprint == "0c2ac167b1cbd9eb"


@given(st.lists(st.text(min_size=1) | st.lists(st.integers()), min_size=2, max_size=2))
def test_ids_can_be_selected_and_tell_values_apart(values):
    engine = Part("e", "python", "module:Class", {}, frozenset(), Traits())
    workload = Part("wörk load", "python", "module:Class", {}, frozenset(), Traits())
    ids = [case_id(workload, engine, {"p": value}) for value in values]
    assert all(re.fullmatch(r"[A-Za-z0-9_.+-]{1,160}", name) for name in ids)
    assert (ids[0] == ids[1]) == (values[0] == values[1])


def test_opt_in_tags_hide_cases_until_asked_for(load):
    matrix = load(MATRIX + 'tags = "slow"')
    assert len(select(matrix)) == 2
    assert len(select(matrix, tags=["slow"])) == 3
    assert len(select(matrix, everything=True, expression="slow and not MODE_B")) == 2
    with pytest.raises(UsageError, match="mean 'slow'"):
        select(matrix, tags=["slo"])


EXPRESSIONS = st.recursive(
    st.sampled_from("xyz"),
    lambda inner: st.one_of(
        inner.map("not {}".format),
        inner.map("({})".format),
        st.builds("{} {} {}".format, inner, st.sampled_from(["and", "or"]), inner),
    ),
)


@given(EXPRESSIONS, st.sets(st.sampled_from("xyz")))
def test_expressions_mean_what_they_mean_in_python(expression, present):
    expected = eval(expression, {name: name in present for name in "xyz"})
    assert parse_expression(expression)(present) == expected


@pytest.mark.parametrize("expression", ["a b", "(a", "a and", "or", "a)", "(" * 500])
def test_bad_expressions_are_usage_errors(expression):
    with pytest.raises(UsageError, match="-k"):
        parse_expression(expression)


def test_the_published_schema_is_current_and_checks_matrices():
    schema = json.loads((REPOSITORY / "docs" / "perfsuite.schema.json").read_text())
    assert schema == json_schema(), "run `make format`"
    jsonschema.validate(tomllib.loads(MATRIX), schema)
    jsonschema.validate(tomllib.loads((REPOSITORY / "perfsuite.toml").read_text()), schema)
    for old, new in [("provider", "provder"), ('"2%"', "2"), ("latency", "latancy")]:
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(tomllib.loads(MATRIX.replace(old, new)), schema)


def test_the_gpu_matrix_is_valid_and_asks_for_a_gpu_everywhere():
    cases = load_matrix(Path(__file__).parents[2] / "gpu" / "perfsuite.toml").cases
    assert {"tensorrt", "trtexec", "ggml", "optimum"} < {case.engine.kind for case in cases}
    assert all(case.engine.traits.gpu for case in cases)
