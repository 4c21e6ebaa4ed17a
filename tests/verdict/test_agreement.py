import numpy as np
import pytest

from perfsuite.verdict.agreement import agree
from perfsuite.verdict.outputs import Limits

PICTURES = np.random.default_rng(0).random((3, 16, 16, 3), "float32")


def leaf(values, precision="float32", **more):
    array = np.asarray(values, "float32")
    return {"array": array, "dtype": "float32", "precision": precision, **more}


def problem(expected, actual, **tolerances):
    return agree({"y": expected}, {"y": actual}, Limits(**tolerances)).problem


def spoiled(row, value):
    changed = PICTURES.copy()
    changed[row, :4] = value
    return changed


@pytest.mark.parametrize(
    ("expected", "actual", "complaint"),
    [
        (PICTURES, PICTURES + 1e-5, None),
        (PICTURES * 0, PICTURES * 0, "blank"),
        (PICTURES, spoiled(2, 0.5), "image 2 has PSNR"),
        (spoiled(1, np.nan), spoiled(1, np.nan), "NaN or Inf in the reference"),
        (PICTURES, spoiled(1, np.inf), "NaN or Inf in 192 of"),
        (PICTURES, PICTURES[:2], "shape"),
    ],
)
def test_images(expected, actual, complaint):
    found = problem(leaf(expected, image=True), leaf(actual, image=True))
    assert found is None if complaint is None else complaint in found


def test_a_large_row_does_not_excuse_a_small_one():
    expected = leaf([[1e4, 2e4], [1, 2]])
    assert problem(expected, leaf([[1e4 + 1, 2e4], [1, 2]])) is None
    assert "the worst, [1, 0]" in problem(expected, leaf([[1e4, 2e4], [1.01, 2]]))


def test_the_tolerance_follows_the_precision_and_can_be_replaced():
    assert problem(leaf([1, 2]), leaf([1.005, 2])) is not None
    assert problem(leaf([1, 2]), leaf([1.005, 2], "float16")) is None
    assert problem(leaf([1, 2]), leaf([1.005, 2]), rtol=0.01) is None
    assert problem(leaf([1, 2]), leaf([1.005, 2], "float16"), rtol=1e-4) is not None


def test_the_first_difference_is_named_and_the_largest_is_recorded():
    expected = {"a": leaf([1]), "b": leaf([1]), "c": leaf([1])}
    agreement = agree(expected, {"a": leaf([1]), "b": leaf([2]), "c": leaf([9])}, Limits())
    assert ("'b'" in agreement.problem, agreement.figures) == (True, {"max_abs_error": 8})
