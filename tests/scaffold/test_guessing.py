"""The inputs that `init` guesses, read back through the matrix that it writes."""

import json
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import jobs

from perfsuite.errors import CaseError
from perfsuite.guessing.model import findings
from perfsuite.guessing.refining import shortened
from perfsuite.guessing.sizes import BATCH, LENGTH
from perfsuite.scaffold.matrix_text import first_matrix
from perfsuite.scaffold.models import OnnxModel
from perfsuite.scaffold.own_work import OwnWork
from perfsuite.workloads.axes import names_in, size_of

pytestmark = pytest.mark.engines

TABLE = {"table": np.ones((50, 4), "f")}


def save(project, graph, weights=None, *, imports=""):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21{imports}]>\ng {graph}')
    for name, array in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, project.root / "m.onnx")


@pytest.fixture
def guessed(project):
    def load(graph, weights=None):
        save(project, graph, weights)
        *_, found = findings(project.root / "m.onnx", project.root, [])
        text = first_matrix(
            [OnnxModel(Path("m.onnx"), **json.loads(json.dumps(found)))], [], OwnWork([], [])
        )
        guesses = [line for line in text.splitlines() if line.startswith(("params", "inputs"))]
        assert all("# guessed: " in line for line in guesses)
        job = jobs.load(
            tomllib.loads(text)["workloads"]["m"], {"kind": "onnxruntime"}, project.root
        )
        job.table = tomllib.loads(text)["workloads"]["m"]
        job.given = {name: leaf["array"] for name, leaf in job.inputs().items()}
        return job

    return load


@pytest.mark.parametrize("whole", ['"past_len + len"', "total_len", "?"])
def test_a_decoders_mask_and_positions_cover_its_cache(guessed, whole):
    job = guessed(
        f"""(int64[b, len] input_ids, int64[b, {whole}] attention_mask, int64[b, len] position_ids,
            float[b, past_len, 4] past) => (float[?, ?, ?] y, int64[?, ?] p) {{
          e = Gather(table, input_ids)  all = Concat <axis = 1> (past, e)
          p = Identity(position_ids)
          m = Cast <to = 1> (attention_mask)  u = Unsqueeze(m, last)  y = Mul(all, u) }}""",
        TABLE | {"last": [2]},
    )
    assert job.given["attention_mask"].tolist() == [[1] * 65]
    assert job.given["position_ids"].tolist() == [[64]]
    assert jobs.outputs(job)["y"].shape == (1, 65, 4)


def test_a_recurrent_state_has_the_batch_after_its_layers(guessed):
    job = guessed(
        "(float[?, 4] x, float[2, ?, 4] state) => (float[?, ?, ?] y) { y = Add(x, state) }"
    )
    assert job.given["state"].shape == (2, 1, 4)


def test_indices_reach_the_whole_table_and_no_further(guessed):
    graph = """(int32[n, words] w) => (float[?, ?] y) {
        wide = Cast <to = 7> (w)  flat = Reshape(wide, line)  y = Gather(table, flat) }"""
    assert 40 < guessed(graph, TABLE | {"line": [-1]}).given["w"].max() < 50


def test_each_length_is_its_own_inputs_and_follows_the_param(guessed, project):
    job = guessed(
        """(float[n, frames, 2] speech, int64[n] speech_lengths, float[n, 7] text,
            int32[n] text_len, float[1] speed) => (int64[?] y) { y = Identity(speech_lengths) }"""
    )
    given = [job.given[name].item() for name in ("speech_lengths", "text_len", "speed")]
    assert given == [64, 7, 1]
    longer = job.table | {"params": {"n": 2, "frames": 90}}
    loaded = jobs.load(longer, {"kind": "onnxruntime"}, project.root)
    assert jobs.outputs(loaded)["y"].tolist() == [90, 90]


def test_weights_and_a_config_size_the_axes_that_they_fix(guessed, project):
    project.write("config.json", '{"num_mel_bins": 20, "max_source_positions": 50}')
    job = guessed(
        """(float[batch_size, feature_size, encoder_sequence_length] input_features,
            float[?, ?, ?, ?] image) => (float[?, ?, ?, ?] y) { y = Conv(image, w) }""",
        {"w": np.ones((1, 5, 1, 1), "f")},
    )
    assert [each.shape for each in job.given.values()] == [(1, 20, 100), (1, 5, 224, 224)]


def test_other_sizes_and_values_are_tried_until_it_runs(guessed):
    job = guessed(
        """(float[n, tokens] x, int64[2] to, int64[1] shifted) => (float[4, 4] y, float[?, ?] z) {
          sum = Add(x, bias)  y = Reshape(sum, to)
          i = Add(shifted, offset)  z = Gather(table, i) }""",
        TABLE | {"bias": np.ones(16, "f"), "offset": [49]},
    )
    assert [job.given["x"].shape, job.given["to"].tolist()] == [(1, 16), [4, 4]]
    assert job.given["shifted"].tolist() == [0]


@pytest.mark.parametrize(
    ("dtype", "step"), [("bfloat16", 2**-8), ("float8e4m3fn", 2**-4), ("float8e5m2", 2**-3)]
)
def test_types_that_numpy_lacks_go_in_and_come_out(guessed, dtype, step):
    number = onnx.TensorProto.DataType.Value(dtype.upper())
    graph = f"({dtype}[3, 5] x) => ({dtype}[3, 5] y) {{ f = Cast <to = 1> (x)  n = Neg(f)"
    job = guessed(f"{graph}  y = Cast <to = {number}> (n) }}")
    assert 0 < np.abs(jobs.outputs(job)["y"] + job.given["x"]).max() <= step


def test_strings_and_sequences_are_drawn(guessed):
    job = guessed(
        """(string[2] words, string[1] digits, seq(float[2]) parts)
          => (string[2] y, float[1] n, float[?] all) {
          y = StringConcat(words, words)  n = Cast <to = 1> (digits)
          all = ConcatFromSequence <axis = 0> (parts) }"""
    )
    found = jobs.outputs(job)
    assert found["y"].tolist() == [2 * each for each in job.given["words"].tolist()]
    assert (found["n"].tolist(), found["all"].shape) == ([1], (6,))


@pytest.mark.parametrize(("node", "repeatable"), [("RandomUniformLike", False), ("Log", True)])
def test_noise_is_marked_and_nan_is_not_taken_for_it(guessed, node, repeatable):
    job = guessed(f"(float[9] x) => (float[9] y) {{ n = Neg(x)  y = {node}(n) }}")
    assert job.table.get("repeatable", True) == repeatable


def test_noise_that_changes_a_calls_length_is_turned_off_and_the_length_is_not(guessed):
    job = guessed(
        """(float[2] scales) => (float[?] y) {
          pace, spread = Split <num_outputs = 2> (scales)  r = RandomUniformLike(spread)
          more = Mul(r, spread)  sum = Add(more, one)  paced = Mul(sum, pace)  n = Mul(paced, many)
          size = Cast <to = 7> (n)  y = ConstantOfShape(size) }""",
        {"one": np.ones(1, "f"), "many": np.full(1, 9000, "f")},
    )
    assert (job.given["scales"].tolist(), len(jobs.outputs(job)["y"])) == ([1, 0], 9000)


@pytest.mark.parametrize(("seconds", "length"), [(0.1, 64), (5, 16)])
def test_a_slow_model_gets_a_short_length(seconds, length):
    table = {"params": {"b": [1, BATCH.why], "tokens": [64, LENGTH.why]}, "inputs": {}}
    params = shortened(table, lambda _: [1], iter([0, seconds]).__next__)["params"]
    assert (params["b"][0], params["tokens"][0]) == (1, length)


def test_drawn_inputs_that_fail_get_one_message_with_the_way_out(project):
    save(project, "(float[1] x, int64[9] i) => (float[?] y) { y = Gather(x, i) }")
    project.matrix(
        '[engines.e]\nkind = "onnxruntime"\n[workloads.w]\nkind = "onnx"\npath = "m.onnx"\n'
        '[[matrix]]\nworkload = "w"\nengine = "e"\n'
    )
    output = project.perfsuite("run").output
    assert (output.count("out of data bounds"), "Traceback" in output) == (1, False), output
    assert all(words in output for words in ("were drawn", "inputs.i.high", "inputs.i.file"))
    assert output.endswith("perfsuite run -k w-e\n")


def test_a_library_of_custom_operators_is_found_and_loaded(project):
    graph = "(string[1] x) => (string[1] y) { y = ai.onnx.contrib.StringUpper(x) }"
    save(project, graph, imports=', "ai.onnx.contrib": 1')
    workload = {"kind": "onnx", "path": "m.onnx", "inputs": {"x": {"value": "ab"}}}
    with pytest.raises(CaseError, match=r"StringUpper.*`custom_operators`"):
        jobs.load(workload, {"kind": "onnxruntime"}, project.root)
    project.finish(project.start("perfsuite", "init"))
    engine = tomllib.loads((project.root / "perfsuite.toml").read_text())["engines"]["ort-cpu"]
    assert engine["custom_operators"] == ["onnxruntime_extensions"]
    assert project.perfsuite("check").code == 0


@given(st.integers(1, 999), st.integers(1, 999))
def test_a_formula_is_worked_out_unless_a_param_has_its_whole_name(a, b):
    assert size_of("2*a + b // 2 - 1", {"a": a, "b": b}) == 2 * a + b // 2 - 1
    assert size_of("a + b", {"a": a, "b": b, "a + b": 7}) == 7
    assert size_of("a + b", {"a": a}) is None


@given(st.text(alphabet="ab+-*/() 0.\0_", max_size=12))
@example("a//0")
@example("a-b")
def test_any_name_of_an_axis_is_sized_or_refused_clearly(axis):
    assert names_in(axis)
    try:
        size = size_of(axis, {"a": 2, "b": 3})
    except CaseError as error:
        refusal = str(error)
    else:
        assert size is None or (type(size) is int and size >= 0)
        return
    assert repr(axis) in refusal
    assert "divides by zero" in refusal or "comes to -" in refusal
