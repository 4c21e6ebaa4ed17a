import pytest

from perfsuite.errors import MatrixError
from perfsuite.masking import mask
from perfsuite.matrix.block_text import block_text
from perfsuite.matrix.load import load_matrix
from perfsuite.matrix.pairing import pair_cases

TOP = """
[engines]
torch.kind = "torch"
ort = { kind = "onnxruntime", session.optimization = "basic" }
ov.kind = "openvino"
[workloads]
net = { kind = "onnx", path = "net.onnx" }
module = { kind = "python", factory = "bench:make" }
sd = { kind = "diffusion", family = "sd15" }
"""


@pytest.fixture
def cases(tmp_path):
    def load(block, workload="net", engine='"ort"'):
        header = f'[[matrix]]\nworkload = "{workload}"\nengine = {engine}\n'
        (tmp_path / "m.toml").write_text(TOP + header * ("[[matrix]]" not in block) + block)
        return load_matrix(tmp_path / "m.toml").cases

    return load


def test_lists_multiply_and_the_first_combination_is_the_reference(cases):
    found = cases('vary = { path = ["a/fp32.onnx", "a/int8.onnx"], threads = [1, 2] }')
    assert [case.id for case in found] == [
        f"net-ort-path_a.{file}.onnx-threads_{n}" for file in ("fp32", "int8") for n in (1, 2)
    ]
    last = found[-1]
    assert (last.workload.options["path"], last.engine.options["threads"]) == ("a/int8.onnx", 2)
    assert [case.is_reference for case in found] == [True, False, False, False]
    assert all(case.as_reference == found[0] for case in found)
    assert len({case.fingerprint for case in found}) == 4


def test_a_key_applies_only_to_the_engines_that_have_it(cases):
    found = cases("vary.streams = [1, 2]", engine='["ort", "ov"]')
    assert [case.id for case in found] == ["net-ort", "net-ov-streams_1", "net-ov-streams_2"]


def test_a_nested_key_keeps_its_neighbours(cases):
    *_, case = cases('vary.session.config."session.disable_prepacking" = ["0", "1"]')
    assert case.engine.options["session"] == {
        "optimization": "basic",
        "config": {"session.disable_prepacking": "1"},
    }


def test_exclude_takes_varied_keys_and_moves_the_reference(cases):
    block = (
        'vary = { threads = [1, 2], env.A = ["x", "y"] }\nexclude = { threads = 1, env.A = "x" }'
    )
    found = cases(block)
    assert (len(found), found[-1].as_reference.varied) == (3, {"threads": 1, "env.A": "y"})


def test_a_named_reference_gets_the_first_values(cases):
    found = cases('reference = "torch"\nvary.factory = ["bench:a", "bench:b"]', "module")
    assert {case.as_reference.id for case in found} == {"module-torch-factory_bench.a"}


def test_values_that_do_not_go_together_make_a_case_that_cannot_run(cases):
    block = "vary = { compile = [false, true], fullgraph = [false, true] }"
    refusals = [case.engine.refusal for case in cases(block, "module", '"torch"')]
    assert list(map(bool, refusals)) == [False, True, False, False]
    assert "need compile = true" in refusals[1]


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ("vary.thread = [1]", "vary.thread: no engine or workload.*threads"),
        ("vary.seed = [1, 2]", "part of the job.*params"),
        ("vary.optional = [true]", "or a limit"),
        ("vary.threads = []", "vary.threads: is empty"),
        ("vary.threads = [1, 0]", r"matrix\[1\].vary.threads: needs a whole number"),
        ('vary.provider = ["cpu", "cdua"]', "vary.provider: 'cdua' is not known"),
        ("vary = [1]", "needs a table"),
        ("vary.threads = [1]\nparams.threads = [1]", "in `params` too"),
        ("vary.threads.a = [1]", "vary.threads"),
        (f"vary = {{ threads = {[*range(1, 401)]}, opset = {[*range(1, 401)]} }}", "limit is"),
    ],
    ids=range(10),
)
def test_mistakes_are_named(cases, block, words):
    with pytest.raises(MatrixError, match=words):
        cases(block)


def test_a_key_of_both_the_engine_and_the_workload_must_say_whose_it_is(cases):
    with pytest.raises(MatrixError, match=r"engine\.dtype or workload\.dtype"):
        cases('vary.dtype = ["fp32", "bf16"]', "sd", '"torch"')
    _, case = cases('vary.engine.dtype = ["fp32", "bf16"]', "sd", '"torch"')
    assert (case.engine.options["dtype"], "dtype" in case.workload.options) == ("bfloat16", False)


def test_long_paths_keep_their_ends_in_ids(cases):
    folder = "models/sentence-transformers/all-MiniLM-L6-v2/onnx"
    found = cases(f'vary.path = ["{folder}/model.onnx", "{folder}/model_int8.onnx"]')
    assert found[1].id.endswith("onnx.model_int8.onnx")


@pytest.mark.parametrize(
    "key", ["env.SERVICE_TOKEN", "env.PLAIN", "provider_options.api_key", "engine.env.PLAIN"]
)
def test_a_secret_reaches_neither_an_id_nor_a_report(cases, key):
    secret = f"q7x{len(key)}k2m9w4z8r1t6"
    (case,) = cases(f'vary.{key} = ["{secret}"]')
    assert secret[:8] not in case.id + mask(block_text(case) + case.configuration)


def test_the_block_of_a_case_gives_that_case_alone(cases):
    block = """
    vary = { path = ["a.onnx", 'b "2".onnx'], session.config."a.b" = ["0", "1"] }
    params = { "batch size" = [1, 8] }
    tolerance.cosine = 0.9
    budget = { latency = "5ms" }
    load = { within = { latency_p99 = "9ms" } }
    exclude = { engine = "ov", path = "a.onnx" }
    """
    for case in cases(block, engine='["ort", "ov"]'):
        (alone,) = cases(block_text(case))
        kept = ("id", "workload", "engine", "settings", "budget")
        assert [getattr(alone, key) for key in kept] == [getattr(case, key) for key in kept]


def test_a_case_continues_the_one_with_its_values_when_vary_comes_or_goes(cases):
    (plain,) = before = cases("")
    varied = cases('vary.path = ["other.onnx", "net.onnx"]')
    assert pair_cases(before, varied, lambda *_: True) == {varied[1].id: plain}
    assert pair_cases(varied, before, lambda *_: True) == {plain.id: varied[1]}
