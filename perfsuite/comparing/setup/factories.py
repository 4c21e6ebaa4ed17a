"""What a factory's source tells, without running it."""

import ast
import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Factory:
    file: Path
    defaults: Mapping[str, Any] = field(default_factory=dict)  # those that are literals
    required: frozenset[str] = frozenset()
    accepted: frozenset[str] | None = None  # None if it may take any

    def params_from(self, own: Mapping[str, Any], job: Mapping[str, Any]) -> dict[str, Any]:
        """Keep the `own` params that the factory accepts, and add required ones from `job`."""
        kept = {k: v for k, v in own.items() if self.accepted is None or k in self.accepted}
        return {key: value for key, value in job.items() if key in self.required} | kept


def find_factory(name: str, folders: Iterable[Path]) -> Factory | None:
    module, _, function = name.partition(":")
    stem = module.replace(".", "/")
    choices = (each / end for each in folders for end in (f"{stem}/__init__.py", f"{stem}.py"))
    file = next(filter(Path.is_file, choices), None)
    if file is None:
        return None
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):  # its import reports it
        for node in reversed(ast.parse(file.read_bytes()).body):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == function:
                return _with_signature(file, node.args)
    return Factory(file)


def _with_signature(file: Path, arguments: ast.arguments) -> Factory:
    names = [each.arg for each in (*arguments.args, *arguments.kwonlyargs)]
    values = [*arguments.defaults, *arguments.kw_defaults]
    written = {k: v for k, v in zip(reversed(names), reversed(values), strict=False) if v}
    defaults = {}
    for name, value in written.items():
        with contextlib.suppress(ValueError, TypeError):
            literal = ast.literal_eval(value)
            defaults[name] = list(literal) if isinstance(literal, tuple) else literal
    accepted = None if arguments.kwarg else frozenset(names)
    return Factory(file, defaults, frozenset(names) - written.keys(), accepted)
