"""Finds NaN and Inf in a call's result, by minima and maxima, which need no memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from perfsuite.base import tensors
from perfsuite.base.leaves import gives_an_array, is_numpy_array, is_scipy_sparse, leaves


def non_finite(value: Any, *, may_copy: bool) -> Iterator[tuple[str, str]]:
    """The name of each leaf that holds "NaN", or else "Inf", and which of the two."""
    for name, leaf in islice(leaves(value), tensors.MOST_LEAVES):
        if spoiled := [each for each in _extremes(leaf, may_copy) if not math.isfinite(each)]:
            yield name, "NaN" if any(map(math.isnan, spoiled)) else "Inf"


def _extremes(leaf: Any, may_copy: bool) -> Iterable[float]:
    """Floats that are all finite if the leaf is."""
    if isinstance(leaf, list | tuple):
        return (item for item in leaf if type(item) is float)
    if isinstance(leaf, float | complex):
        return leaf.real, leaf.imag
    if tensors.is_torch_tensor(leaf):
        return _of_tensor(leaf.to_sparse()._values() if tensors.is_sparse(leaf) else leaf)
    if is_scipy_sparse(leaf):
        return _of_array(leaf.tocoo().data)
    if is_numpy_array(leaf) or (may_copy and gives_an_array(leaf)):
        return _of_array(tensors.to_numpy(leaf))
    return ()


def _of_tensor(tensor: Any) -> Iterable[float]:
    if tensor.is_complex() or (tensor.is_cpu and str(tensor.dtype) in tensors.FLOATS_IN_NUMPY):
        return _of_array(tensors.to_numpy(tensor))  # torch would wake its threads
    if not (tensor.is_floating_point() and tensor.numel()):
        return ()
    return map(float, (tensor if tensor.element_size() > 1 else tensor.float()).detach().aminmax())


def _of_array(array: Any) -> Iterable[float]:
    if array.dtype.kind == "V":  # such as ml_dtypes' bfloat16
        array = tensors.portable(array)["array"]
    if array.dtype.kind not in "fc" or not array.size:
        return ()
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    return [float(extreme) for part in parts for extreme in (part.min(), part.max())]
