import numpy as np
import pytest

from perfsuite.base import paths
from perfsuite.base.leaves import flatten
from perfsuite.base.tensors import portable
from perfsuite.errors import CaseError
from perfsuite.sdk import Context, TensorType
from perfsuite.workloads.inputs import InputSpec, draw, draw_inputs


@pytest.fixture
def draw_x(tmp_path):
    def draw_x(shape, sizes=None, **specs):
        context = Context(tmp_path, None, lambda *_: None)
        signature = {"x": TensorType("float32", shape)}
        return draw_inputs(signature, specs, sizes or {}, seed=0, context=context)["x"]

    return draw_x


def test_uniform_stays_below_one_even_in_half_precision():
    values = draw("x", (100_000,), "float16", InputSpec(), seed=0)
    assert values.min() >= 0
    assert 0.99 < values.max() < 1


def test_values_depend_on_the_seed_and_the_name_and_on_no_release():
    def first(name, seed):
        return float(draw(name, (), "float32", InputSpec(), seed=seed))

    assert first("x", 0) == pytest.approx(0.2508720)
    assert len({first("x", 0), first("x", 1), first("y", 0)}) == 3


def test_integers_cover_their_range():
    assert set(draw("x", (500,), "int64", InputSpec(low=3, high=6), seed=0)) == {3, 4, 5}


def test_dynamic_axes_take_their_size_from_params_or_the_shape(draw_x):
    assert draw_x(("batch", "n", 4), {"n": 7}).shape == (1, 7, 4)
    assert draw_x((None, None), {"n": 7}, x=InputSpec(shape=[2, "n"])).shape == (2, 7)


def test_inputs_can_come_from_a_file(draw_x, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(3))
    assert draw_x((3,), x=InputSpec(file="x.npy")).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("shape", "specs", "message"),
    [
        ((1, "tokens"), {}, "Set params.tokens or inputs.x.shape"),
        ((1, 4), {"x": InputSpec(shape=[1, 5])}, r"the model takes \[1, 4\]"),
        ((1, 4), {"xx": InputSpec()}, "mean 'x'"),
        ((1, 4), {"x": InputSpec(dtype="int64")}, "is float32 in the model"),
    ],
)
def test_inputs_that_do_not_fit_say_what_to_set(draw_x, shape, specs, message):
    with pytest.raises(CaseError, match=message):
        draw_x(shape, **specs)


def test_paths_are_found_however_they_were_typed(tmp_path):
    (tmp_path / "a b").mkdir()
    path = tmp_path / "a b" / "re\N{COMBINING ACUTE ACCENT}seau.onnx"
    path.touch()
    assert paths.require(tmp_path, "a b\\réseau.onnx").samefile(path)
    with pytest.raises(CaseError, match="Did you mean"):
        paths.require(tmp_path, "a b/reseau.onnx")


def test_leaves_are_named_by_their_path():
    value = {"a": (np.zeros(1), {"b": 2}), "c": [1, 2.5]}
    assert list(flatten(value)) == ["a.0", "a.1.b", "c"]
    assert list(flatten((np.zeros(1), None))) == ["output.0", "output.1"]
    assert flatten(3) == {"output": 3}
    assert portable(object()) == {"opaque": "object"}
