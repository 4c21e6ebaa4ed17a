"""The text of a first matrix. Every guess in it has a comment."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePath

from perfsuite.scaffold.models import OnnxModel

_DEFAULTS = '[defaults]\nthreshold = "2%"\nthreads = 1\n'
_TORCH = '[engines.torch]\nkind = "torch"\n'
_ONNXRUNTIME = '[engines.ort-cpu]\nkind = "onnxruntime"\nprovider = "cpu"\n'
_EXAMPLE = """
[engines.plain]
kind = "python"

[workloads.example]
kind = "python"
factory = "perfsuite_example:make"

[[matrix]]
workload = "example"
engine = "plain"
params = { size = [256, 512] }
"""


def example_matrix(folder: str) -> str:
    """`folder` holds the example's code."""
    return _DEFAULTS + f"pythonpath = {_value([folder])}\n" * (folder != ".") + _EXAMPLE


def models_matrix(
    files: Sequence[OnnxModel], transformers: Sequence[str], build: str | None = None
) -> str:
    """`build` is a line to propose. It is not switched on, as it would run a command."""
    tables: dict[str, str] = {}
    for model in files:
        name = _free_name([model.path.stem, f"{model.path.parent.name}_{model.path.stem}"], tables)
        tables[name] = "\n".join([f"[workloads.{name}]", *_onnx_keys(model), ""])
    blocks = [_block(list(tables), "ort-cpu")] if files else []
    for each in transformers:
        name = _free_name([PurePath(each).name, each], tables)
        tables[name] = f'[workloads.{name}]\nkind = "transformers"\nmodel = {_value(each)}\n'
    if transformers:
        blocks.append(_block(list(tables)[len(files) :], ["torch", "ort-cpu"]))
    onnxruntime = _ONNXRUNTIME
    if libraries := sorted({each for model in files for each in model.libraries}):
        onnxruntime += f"custom_operators = {_value(libraries)}  # guessed: a model needs them\n"
    engines = [onnxruntime, *[_TORCH] * bool(transformers)]
    defaults = _DEFAULTS
    if build:
        defaults += (
            f"# With this line, each side makes its own copy of what git ignores:\n# {build}\n"
        )
    return "\n".join([defaults, *engines, *tables.values(), *blocks])


def slug(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"\W+", "_", letters).strip("_") or "model"


def _onnx_keys(model: OnnxModel) -> Iterator[str]:
    yield 'kind = "onnx"'
    yield f"path = {_value(model.path.as_posix())}"
    if model.failure:
        yield '# It failed on these guesses. For real inputs, set inputs.NAME.file = "FILE.npy".'
    if model.draws_noise:
        yield "repeatable = false  # guessed: two calls gave different outputs"
    for name, (size, why) in model.params.items():
        yield f"params.{_key(name)} = {size}  {_comment(why)}"
    for name, guess in model.inputs.items():
        keys = ", ".join(f"{key} = {_value(value)}" for key, value in guess["keys"].items())
        yield f"inputs.{_key(name)} = {{ {keys} }}  {_comment(guess['why'])}"


def _block(workloads: list[str], engine: str | list[str]) -> str:
    return f"[[matrix]]\nworkload = {_value(workloads)}\nengine = {_value(engine)}\n"


def _free_name(wishes: list[str], taken: Collection[str]) -> str:
    numbered = (f"{slug(wishes[0])}_{number}" for number in range(2, len(taken) + 3))
    return next(name for name in (*map(slug, wishes), *numbered) if name not in taken)


def _comment(why: str) -> str:
    return f"# guessed: {''.join(filter(str.isprintable, why))}"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
