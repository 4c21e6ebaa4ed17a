"""The text of a first matrix. Every guess in it has a comment."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from perfsuite.scaffold.models import OnnxModel
from perfsuite.scaffold.own_work import OwnWork

SCRIPT_TAG = "script"

_DEFAULTS = '[defaults]\nthreshold = "2%"\nthreads = 1\n'
_TORCH = '[engines.torch]\nkind = "torch"\n'
_ONNXRUNTIME = '[engines.ort-cpu]\nkind = "onnxruntime"\nprovider = "cpu"\n'
_PLAIN = '[engines.plain]\nkind = "python"\n'
_EXAMPLE = """[workloads.example]
kind = "python"
factory = "perfsuite_example:make"

[[matrix]]
workload = "example"
engine = "plain"
params = { size = [256, 512] }
"""
_SCRIPTS_NOTE = f"""\
# These scripts have not been run, and run only with --tag {SCRIPT_TAG}. To gate one, give it any
# arguments that it needs, and move it to a block that has no such tag.
"""
_SAYS_NOTHING = re.compile(r"(?i)(onnx|models?|weights|checkpoints?|data|assets|main|run)?")


def first_matrix(
    files: Sequence[OnnxModel],
    transformers: Sequence[str],
    work: OwnWork,
    *,
    build: str | None = None,
    example_in: str | None = None,
) -> str:
    """`build` is proposed, and not switched on. `example_in` is the example's folder, if any."""
    taken = {"example"} if example_in else set()
    models = dict(zip(_names([each.path for each in files], taken), files, strict=True))
    on_torch = dict(
        zip(_names(list(map(PurePath, transformers)), taken, whole=True), transformers, strict=True)
    )
    parts = [_defaults(build, example_in, has_scripts=bool(work.scripts))]
    parts += [_onnxruntime(files)] * bool(files or transformers) + [_TORCH] * bool(transformers)
    parts += [_PLAIN] * bool(example_in or work.tests or work.scripts)
    parts += [_table(name, *_onnx_keys(model)) for name, model in models.items()]
    parts += [
        _table(name, 'kind = "transformers"', f"model = {_value(model)}")
        for name, model in on_torch.items()
    ]
    parts += [_block(list(models), "ort-cpu")] if models else []
    parts += [_block(list(on_torch), ["torch", "ort-cpu"])] if on_torch else []
    return "\n".join([*parts, *[_EXAMPLE] * bool(example_in), *_own_work(work, taken)])


def _defaults(build: str | None, example_in: str | None, *, has_scripts: bool) -> str:
    text = _DEFAULTS + f"opt_in_tags = {_value(['slow', SCRIPT_TAG])}\n" * has_scripts
    if example_in not in (None, "."):
        text += f"pythonpath = {_value([example_in])}\n"
    if build:
        text += f"# With this line, each side makes its own copy of what git ignores:\n# {build}\n"
    return text


def _onnxruntime(files: Sequence[OnnxModel]) -> str:
    if not (libraries := sorted({each for model in files for each in model.libraries})):
        return _ONNXRUNTIME
    return f"{_ONNXRUNTIME}custom_operators = {_value(libraries)}  # guessed: a model needs them\n"


def _own_work(work: OwnWork, taken: set[str]) -> Iterator[str]:
    if work.tests:
        name = _free_name(["tests"], taken)
        chosen = f"select = {_value(work.tests)}", 'arguments = ["-m", "benchmark or perf"]'
        yield from (_table(name, 'kind = "pytest"', *chosen), _block([name], "plain"))
    if names := _names(list(map(PurePath, work.scripts)), taken):
        for name, script in zip(names, work.scripts, strict=True):
            yield _table(name, 'kind = "command"', f"command = {_value(['python', script])}")
        yield f"{_SCRIPTS_NOTE}{_block(names, 'plain')}tags = {_value(SCRIPT_TAG)}\n"


def _names(paths: Sequence[PurePath], taken: set[str], *, whole: bool = False) -> list[str]:
    """Name each file, by its folder where its own name says nothing or is another's too.

    With `whole`, a dot starts no suffix, as in a Hub id.
    """
    stems = [path.name if whole else path.stem for path in paths]
    names = []
    for path, stem in zip(paths, stems, strict=True):
        folders = [each for each in reversed(path.parts[:-1]) if not _SAYS_NOTHING.fullmatch(each)]
        with_folders = ["_".join([*folders[n::-1], stem]) for n in range(len(folders))]
        if _SAYS_NOTHING.fullmatch(stem):
            wishes = [*folders[:1], *with_folders, stem]
        else:
            wishes = [*with_folders, stem] if stems.count(stem) > 1 else [stem, *with_folders]
        names.append(_free_name(wishes, taken))
    return names


def _table(name: str, *keys: str) -> str:
    return "\n".join([f"[workloads.{name}]", *keys, ""])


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


def _free_name(wishes: list[str], taken: set[str]) -> str:
    numbered = (f"{slug(wishes[0])}_{number}" for number in range(2, len(taken) + 3))
    taken.add(name := next(each for each in (*map(slug, wishes), *numbered) if each not in taken))
    return name


def _comment(why: str) -> str:
    return f"# guessed: {''.join(filter(str.isprintable, why))}"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
