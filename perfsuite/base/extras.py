"""The packages that engines and workloads need, as perfsuite's extras list them. For the parent."""

from collections.abc import Collection, Iterator
from functools import cache
from importlib import metadata
from pathlib import PurePath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_FOR_ANY_WORKER = "numpy"
# Builds that all install the module onnxruntime, and would overwrite each other.
_ONNXRUNTIMES = ("gpu", "directml", "migraphx", "openvino", "qnn", "rocm", "training")
_EXTRAS_OF_KINDS = {"optimum": ["onnxruntime"], "conv": ["onnxruntime"]}


@cache
def all_extras() -> frozenset[str]:
    return frozenset(metadata.metadata("perfsuite").get_all("Provides-Extra") or ())


def extras_for(engine_kind: str, workload_kind: str, dataset: str | None = None) -> set[str]:
    """An extra is named as the kind that needs it, or as the form of the dataset."""
    kinds = (engine_kind, workload_kind)
    wanted = {*kinds, *(extra for kind in kinds for extra in _EXTRAS_OF_KINDS.get(kind, ()))}
    if workload_kind == "python" and engine_kind != "python":
        wanted.add("torch")  # to export its module
    if workload_kind == "generation" and engine_kind == "torch":
        wanted.add("transformers")
    if dataset and (suffix := PurePath(dataset).suffix.lower()) == ".parquet":
        wanted.add("parquet")
    elif dataset and not suffix and workload_kind == "transformers":
        wanted.add("media")
    return wanted & all_extras()


def requirements_in(extras: Collection[str]) -> list[Requirement]:
    return [Requirement(_FOR_ANY_WORKER), *_listed(extras)]


def lacking(extras: Collection[str], installed: Collection[str]) -> list[Requirement]:
    """`installed` are canonical names."""
    present = set(installed)
    if present & {"onnxruntime", *(f"onnxruntime-{build}" for build in _ONNXRUNTIMES)}:
        present |= {"onnxruntime", "onnxruntime-gpu"}
    return [each for each in requirements_in(extras) if canonicalize_name(each.name) not in present]


def _listed(extras: Collection[str]) -> Iterator[Requirement]:
    for each in map(Requirement, metadata.requires("perfsuite") or ()):
        if each.marker and any(each.marker.evaluate({"extra": name}) for name in extras):
            each.marker = None
            yield from _listed(each.extras) if each.name == "perfsuite" else [each]
