"""Reads setup.cfg, and the lists that setup.py spells out. It never runs setup.py."""

import ast
import configparser
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from perfsuite.environments.pins.pin import COMPUTED, Pin, PinFile
from perfsuite.environments.pins.pyproject import from_files


def read_setup_cfg(file: PinFile) -> Iterator[Pin]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(file.text())
    extras: Mapping[str, str] = dict(parser).get("options.extras_require", {})
    for group, written in _groups(parser.get("options", "install_requires", fallback=""), extras):
        if written.strip().startswith("file:"):
            names = written.strip().removeprefix("file:").split(",")
            yield from from_files(file, [name.strip() for name in names], group)
        else:
            yield from _pins(file, group, written)


def read_setup_py(file: PinFile) -> Iterator[Pin]:
    module = ast.parse(file.text())
    constants = _constants(module)
    calls = [node for node in ast.walk(module) if isinstance(node, ast.Call)]
    setups = [call for call in calls if ast.unparse(call.func).rpartition(".")[2] == "setup"]
    given = {keyword.arg: keyword.value for call in setups for keyword in call.keywords}
    found: dict[str, Any] = {"install_requires": [], "extras_require": {}}
    is_whole = bool(setups) and None not in given  # which stands for **arguments
    for key in found.keys() & given.keys():
        try:
            found[key] = _value(given[key], constants)
        except (ValueError, TypeError, RecursionError):
            is_whole = False
    if not is_whole:
        yield Pin(COMPUTED, file=file.name)
    for group, written in _groups(found["install_requires"], found["extras_require"]):
        yield from _pins(file, group, written)


def _groups(required: Any, extras: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    yield "", required
    yield from ((f"extra {name}", written) for name, written in extras.items())


def _pins(file: PinFile, group: str, written: str | list[str]) -> Iterator[Pin]:
    # An extra's name may end in a marker, or be one: ":python_version<'3.11'".
    group, _, marker = group.partition(":")
    for line in written.splitlines() if isinstance(written, str) else written:
        if requirement := f" {line}".partition(" #")[0].strip():
            yield from file.pins(requirement, marker, group="" if group == "extra " else group)


def _constants(module: ast.Module) -> dict[str, ast.expr]:
    """The names that are given a value once, and whose value nothing can change afterwards."""
    writes: Counter[str] = Counter()
    for node in ast.walk(module):
        match node:
            case (
                ast.Name(id=name, ctx=ast.Store())
                | ast.Attribute(value=ast.Name(id=name))
                | ast.Subscript(value=ast.Name(id=name), ctx=ast.Store() | ast.Del())
            ):
                writes[name] += 1
    found = {}
    for statement in module.body:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=ast.expr() as value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ) if writes[name] == 1:
                found[name] = value
    return found


def _value(node: ast.expr, constants: Mapping[str, ast.expr]) -> Any:
    """Raises ValueError if only running the file would tell it."""
    match node:
        case ast.Name(id=name) if name in constants:
            return _value(constants[name], constants)
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _value(left, constants) + _value(right, constants)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, constants) for item in items]
        case ast.Dict(keys=keys, values=values) if all(keys):
            pairs = zip(filter(None, keys), values, strict=True)
            return {_value(key, constants): _value(value, constants) for key, value in pairs}
    return ast.literal_eval(node)
