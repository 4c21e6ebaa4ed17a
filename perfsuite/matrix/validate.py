"""Validates one table with pydantic, and words its errors for the person who wrote it."""

import json
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from perfsuite.errors import MatrixError, suggest
from perfsuite.masking import mask

T = TypeVar("T")
Key = Sequence[str | int]

_EXPECTED = {
    "bool": "true or false",
    "dataclass": "a table",
    "dict": "a table",
    "float": "a number",
    "int": "a whole number",
    "list": "a list",
    "string": "text in quotes",
}


adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def validate(table: type[T], written: object, key: Key) -> T:
    try:
        value: T = adapter(table).validate_python(written)
    except ValidationError as error:
        schema = adapter(table).json_schema()
        lines = [_describe(details, key, schema) for details in error.errors()]
        raise MatrixError("\n".join(dict.fromkeys(lines))) from None
    return value


def problem(key: Key, text: str) -> MatrixError:
    return MatrixError(f"{format_key(key)}: {text}")


def format_key(key: Key) -> str:
    """Write a key as `engines.ort.provider`, or as `matrix[2].budget` for the second block."""
    text = ""
    for part in key:
        if isinstance(part, int):
            text += f"[{part + 1}]"
        elif part != "[key]":
            bare = re.fullmatch(r"[\w-]+", part)
            text += "." + (part if bare else json.dumps(part, ensure_ascii=False))
    return text.removeprefix(".")


def keys_in(formatted: str) -> list[str]:
    """Undo `format_key`, for a key that has no index in it."""
    parts = re.findall(r'"(?:[^"\\]|\\.)*"|[^.]+', formatted)
    return [json.loads(part) if part.startswith('"') else part for part in parts]


def _describe(details: ErrorDetails, key: Key, schema: dict[str, Any]) -> str:
    kind, location = details["type"], details["loc"]
    if kind == "unexpected_keyword_argument":
        text = f"unknown key. {suggest(location[-1], _keys_at(schema, location[:-1]))}"
    elif kind == "missing":
        text = f"is missing. Add `{location[-1]} = ...`."
    elif kind == "value_error":
        text = str(details["ctx"]["error"])
    elif expected := _EXPECTED.get(kind.partition("_")[0]):
        text = f"needs {expected}, not {mask(repr(details['input'])):.80}."
    else:
        text = f"{details['msg']}, not {mask(repr(details['input'])):.80}."
    return str(problem([*key, *location], text))


def _keys_at(root: dict[str, Any], location: Key) -> list[str]:
    def resolve(node: dict[str, Any]) -> dict[str, Any]:
        if "anyOf" in node:
            return resolve(node["anyOf"][0])
        return resolve(root["$defs"][node["$ref"].rpartition("/")[2]]) if "$ref" in node else node

    node = resolve(root)
    for part in location:
        inner = node.get("items") or node.get("additionalProperties") or node["properties"][part]
        node = resolve(inner)
    return list(node["properties"])
