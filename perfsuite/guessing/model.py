"""Loads one model, and says how the matrix should describe it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from perfsuite.base.cache import Cache
from perfsuite.base.tensors import portable_leaves
from perfsuite.engines.onnxruntime import custom_operators
from perfsuite.engines.onnxruntime.messages import lacks_an_operator, plain_words
from perfsuite.engines.onnxruntime.session import LoadedSession
from perfsuite.guessing.refining import shortened, steadied
from perfsuite.guessing.search import Guesses, Table, first_that_works
from perfsuite.guessing.uses import read_graph
from perfsuite.sdk import Context
from perfsuite.workloads.inputs import InputSpec, draw_inputs


def findings(path: Path, root: Path, libraries: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Each replaces the one before, so that a model which crashes leaves a first guess.

    `libraries` may hold operators that it needs.
    """
    try:
        session, needed = _open(path, root, libraries)
        part = LoadedSession(session, lambda _: {}, bound_to=None)
    except Exception as error:  # onnxruntime's errors share no narrower base
        yield {"unloadable": plain_words(error), "lacks_an_operator": lacks_an_operator(error)}
        return
    context = Context(root, Cache(root, print), lambda *_: None)

    def call(table: Table) -> dict[str, Any]:
        specs = {name: InputSpec(**each["keys"]) for name, each in table["inputs"].items()}
        sizes = {name: size for name, (size, _) in table["params"].items()}
        drawn = draw_inputs(part.signature, specs, sizes, seed=0, context=context)
        leaves = portable_leaves(part.named(part.bind(drawn)()))
        return {name: leaf.get("array", leaf.get("value")) for name, leaf in leaves.items()}

    def output_sizes(table: Table) -> list[int]:
        return [getattr(each, "size", 1) for each in call(table).values()]

    guesses = Guesses(part.signature, read_graph(path), _config_beside(path))
    yield {**next(guesses.tables()), "libraries": needed, "failure": "it crashed or hung"}
    table, failure = first_that_works(guesses.tables(), output_sizes)
    if not failure:
        table = steadied(shortened(table, output_sizes), part.signature, output_sizes)
    found = {**table, "libraries": needed, "failure": failure and plain_words(failure)}
    yield found | {"draws_noise": not failure and _differ(call(table), call(table))}


def _open(path: Path, root: Path, libraries: Sequence[str]) -> tuple[Any, list[str]]:
    import onnxruntime as ort

    def load(needed: list[str]) -> tuple[Any, list[str]]:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        custom_operators.register(options, needed, root)
        return ort.InferenceSession(str(path), options, ["CPUExecutionProvider"]), needed

    try:
        return load([])
    except Exception as error:
        for library in libraries if lacks_an_operator(error) else ():
            try:
                return load([library])
            except Exception:
                continue
        raise


def _config_beside(model: Path) -> dict[str, Any]:
    """The Hub keeps ONNX files in a folder of their own, under the config's."""
    for folder in (model.parent, *([model.parents[1]] if model.parent.name == "onnx" else ())):
        try:
            config = dict(json.loads((folder / "config.json").read_bytes()))
            return config | dict(config.get("vision_config") or {})
        except (OSError, TypeError, ValueError):
            continue
    return {}


def _differ(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    import numpy as np

    def as_bytes(outputs: Mapping[str, Any]) -> list[bytes]:  # so that NaN equals itself
        return [np.asarray(each).tobytes() for each in outputs.values()]

    return as_bytes(one) != as_bytes(other)
