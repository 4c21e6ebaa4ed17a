"""Provides the building blocks for the options of engines and workloads.

Options are plain dataclasses, so that a worker can hold them without pydantic. The parent
validates them with pydantic, which finds the hooks below through `Annotated`.
"""

from __future__ import annotations

import dataclasses
import math
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, partial
from typing import Annotated, Any, ClassVar, TypeVar

from perfsuite.base.units import BYTES, PERCENT, RATE, SECONDS, parse_quantity
from perfsuite.errors import suggest
from perfsuite.sdk.metric import Metric

T = TypeVar("T")


class Group(Enum):
    """Says where a comparison takes a key from. Each key is annotated with one."""

    JOB = "HEAD, for both sides"
    UNDER_TEST = "each side's own tree"
    LIMIT = "HEAD, but what passes only because it was loosened is accepted"


JOB, UNDER_TEST, LIMIT = Group.JOB, Group.UNDER_TEST, Group.LIMIT


@dataclass(frozen=True, eq=False)
class Doc:
    """Gives a key the description that editors show, through the JSON Schema."""

    text: str

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> dict[str, Any]:
        return {**handler(core), "description": self.text}


@dataclass(frozen=True, eq=False)
class Parse:
    """Converts what the user wrote before its type is checked. Raises ValueError with the fix."""

    convert: Callable[[Any], Any]
    # Turns the converted type's JSON Schema into that of what the user may write.
    written: Callable[[dict[str, Any]], dict[str, Any]] = dict

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_before_validator_function(self.convert, handler(source))

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> dict[str, Any]:
        return self.written(handler(core))


def one_of(*names: str, **aliases: str) -> Parse:
    """Accept a name or an alias, in any letter case and with `-` for `_`."""

    def plain(word: object) -> str:
        return str(word).strip().lower().replace("-", "_")

    known = {
        plain(word): name for word, name in [*zip(names, names, strict=True), *aliases.items()]
    }

    def convert(value: object) -> str:
        if plain(value) not in known:
            raise ValueError(f"{value!r} is not known. {suggest(value, names)}")
        return known[plain(value)]

    return Parse(convert, lambda schema: {**schema, "examples": list(names)})


def at_least(minimum: int) -> Parse:
    def convert(value: object) -> object:
        if isinstance(value, str) and re.fullmatch(r"\s*-?[0-9]{1,18}\s*", value):
            value = int(value)
        if isinstance(value, bool) or not isinstance(value, int | float) or value < minimum:
            raise ValueError(f"needs a whole number of at least {minimum}, not {value!r}.")
        return value

    return Parse(convert, lambda schema: {**schema, "minimum": minimum})


def _json_value(value: object) -> object:
    if isinstance(value, dict):
        return {key: _json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise ValueError(f'{value} cannot be stored in JSON. Write it as a string: "{value}".')


def _setting_text(value: object) -> object:
    if isinstance(value, bool):
        return str(int(value))
    return str(value) if isinstance(value, int | float) else value


def _words(value: object) -> object:
    import shlex

    if not isinstance(value, str):
        return value
    words = shlex.shlex(value, posix=True)
    words.whitespace_split, words.commenters = True, ""
    words.whitespace += "\N{NO-BREAK SPACE}"  # as in a command that was copied from a page
    return list(words)


def _command(value: object) -> object:
    if (words := _words(value)) in ([], [""]):
        raise ValueError("is empty. Name a program, and its arguments.")
    return words


def _variable_name(name: str) -> str:
    if not name or "=" in name or "\0" in name:
        raise ValueError(f"{name!r} cannot name an environment variable.")
    return name


def _path_text(value: object) -> object:
    # In "models\net.onnx", TOML reads the backslash and the n as a line break.
    if isinstance(value, str) and re.search("[\x00-\x1f]", value):
        raise ValueError(
            f"a backslash in {value!r} was read as an escape. "
            "Write paths with / or in 'single quotes'."
        )
    return value


def _quantity(unit: str) -> Parse:
    return Parse(partial(parse_quantity, unit=unit), lambda _: {"type": "string"})


Duration = Annotated[float, _quantity(SECONDS)]
Percentage = Annotated[float, _quantity(PERCENT)]
Rate = Annotated[float, _quantity(RATE)]
Size = Annotated[float, _quantity(BYTES)]
ONE_OR_MORE = Parse(
    lambda value: value if isinstance(value, list) else [value],
    lambda schema: {"anyOf": [schema, schema["items"]]},
)
Count = Annotated[int, at_least(1)]
Names = Annotated[list[str], ONE_OR_MORE]
PathText = Annotated[str, Parse(_path_text)]
JsonValue = Annotated[Any, Parse(_json_value)]
SettingText = Annotated[
    str, Parse(_setting_text, lambda _: {"type": ["string", "number", "boolean"]})
]
WORDS = Parse(_words, lambda schema: {"anyOf": [schema, {"type": "string"}]})
Command = Annotated[list[SettingText], Parse(_command, WORDS.written)]
FloatType = Annotated[
    str,
    one_of(
        "float32", "float16", "bfloat16", "float64",
        fp32="float32", f32="float32", fp16="float16", f16="float16", half="float16",
        bf16="bfloat16", fp64="float64", f64="float64", double="float64",
    ),
]  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Table:
    """Stands for a table of the matrix file, and refuses unknown keys."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}


@dataclass(frozen=True, kw_only=True)
class Options(Table):
    # Keys that choose what is under test, or how it is judged, rather than define the job.
    NOT_IN_FINGERPRINT: ClassVar[frozenset[str]] = frozenset()

    was: Annotated[str | None, JOB, Doc("Its name in the base's matrix, after a rename.")] = None

    def job_files(self) -> list[str]:
        """List the files that the job's keys name. Both sides of a comparison read HEAD's."""
        return [spec.file for spec in getattr(self, "inputs", {}).values() if spec.file]

    def own_metrics(self) -> tuple[Metric, ...]:
        """Declare the metrics that these keys define, beyond those of the class's `metrics`."""
        return ()


@dataclass(frozen=True)
class Traits:
    """Tells the parent what it must know of an engine before it starts a worker."""

    lacks: tuple[str, ...] = ()  # the metrics that it cannot give with these options
    is_called: bool = True  # if not, all its figures are its own
    requires: tuple[str, ...] = ()  # what the engine itself needs laid over the interpreter
    variant: str = ""  # a word that its cases' ids must show
    gpu: str | None = None  # "nvidia", "amd", or "any" for whichever is there
    gpu_index: int = 0  # among the visible ones, where the engine's options choose
    gpu_count: int = 1
    # What it runs chooses its own device, so the parent must see whether that is a GPU.
    may_use_gpu: bool = False
    hides_gpus: bool = False
    precision: str | None = None  # that its options state, as a limit for generated text
    is_checked: bool = False  # its bound call gives outputs, even though `is_called` is false
    tunes: bool = False  # it picks kernels by timing them, so it loads alone on its GPU
    may_stream: bool = False  # whatever the workload, which only a call can tell
    is_concurrent: bool = False  # it takes calls from several threads at once
    is_dynamic: bool = False  # what it has loaded takes inputs of other shapes
    is_a_client: bool = False  # another process does the work, so the worker's CPU time is ours

    @property
    def gives_outputs(self) -> bool:
        return self.is_called or self.is_checked


@dataclass(frozen=True, kw_only=True)
class EngineOptions(Options):
    NOT_IN_FINGERPRINT: ClassVar[frozenset[str]] = frozenset({"optional", "python", "requires"})

    optional: Annotated[bool, LIMIT, Doc("Skip, with the reason, where the engine cannot run.")] = (
        False
    )
    threads: Annotated[Count | None, UNDER_TEST, Doc("Overrides defaults.threads.")] = None
    python: Annotated[
        PathText | None, UNDER_TEST, Doc("The interpreter that runs this engine.")
    ] = None
    requires: Annotated[Names, UNDER_TEST, Doc("pip requirements laid over the interpreter.")] = (
        field(default_factory=list)
    )
    env: Annotated[
        dict[Annotated[str, Parse(_variable_name)], SettingText],
        UNDER_TEST,
        Doc("Environment variables."),
    ] = field(default_factory=dict)

    def traits(self) -> Traits:
        return Traits()


@dataclass(frozen=True, kw_only=True)
class OwnDeviceOptions(EngineOptions):
    """These are for an engine that runs the user's own program, which chooses its device."""

    device: Annotated[
        Annotated[str, one_of("cpu", "gpu", cuda="gpu")] | None,
        UNDER_TEST,
        Doc('"cpu" hides the GPUs, and "gpu" requires one. By default, any in use is measured.'),
    ] = None
    gpus: Annotated[Count | None, UNDER_TEST, Doc("How many GPUs it gets, and holds.")] = None

    def __post_init__(self) -> None:
        if self.gpus and self.device == "cpu":
            raise ValueError('device = "cpu" gets no GPU, so leave out `gpus`.')

    def traits(self) -> Traits:
        return Traits(
            gpu="any" if self.device == "gpu" or self.gpus else None,
            gpu_count=self.gpus or 1,
            may_use_gpu=self.device != "cpu",
            hides_gpus=self.device == "cpu",
            may_stream=True,
            is_concurrent=True,
            is_dynamic=True,
        )


@dataclass(frozen=True, kw_only=True)
class WorkloadOptions(Options):
    NOT_IN_FINGERPRINT: ClassVar[frozenset[str]] = frozenset({"repeatable"})

    repeatable: Annotated[bool, LIMIT, Doc("False if the same call may give other values.")] = True
    warmup: Annotated[bool, JOB, Doc("False counts the first calls as latency too.")] = True
    seed: Annotated[int, JOB, at_least(0), Doc("Seeds the inputs.")] = 0


def check_options_type(owner: type, table: object, base: type) -> None:
    if not (isinstance(table, type) and issubclass(table, base)):
        raise TypeError(f"{owner.__name__}.options_type must be a subclass of {base.__name__}")
    if "__dataclass_fields__" not in vars(table):  # its keys would be unknown, with no hint why
        raise TypeError(f"{table.__name__} needs @dataclass(frozen=True, kw_only=True)")


@cache
def declared_groups(table: type) -> dict[str, Group | None]:
    """Give each key's group, or None if it declares none. A nested table goes with its key."""
    hints = typing.get_type_hints(table, include_extras=True)
    marks = {
        key.name: getattr(hints[key.name], "__metadata__", ()) for key in dataclasses.fields(table)
    }
    return {
        key: next((m for m in each if isinstance(m, Group)), None) for key, each in marks.items()
    }


def revive(annotation: type[T], plain: Mapping[str, Any]) -> T:
    """Rebuild validated options in a worker, from their JSON form."""
    hints = typing.get_type_hints(annotation)
    return annotation(**{key: _revive_value(hints[key], value) for key, value in plain.items()})


def _revive_value(hint: Any, value: Any) -> Any:
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return revive(hint, value)
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin is dict:
        return {key: _revive_value(inner[1], item) for key, item in value.items()}
    if origin is list:
        return [_revive_value(inner[0], item) for item in value]
    if value is not None and len(inner) == 2 and inner[1] is type(None):
        return _revive_value(inner[0], value)
    return value
