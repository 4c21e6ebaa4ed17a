"""Gives the values of a block's `vary` to the engines and workloads whose keys they are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from perfsuite.errors import MatrixError, suggest
from perfsuite.matrix.case import Part
from perfsuite.matrix.kinds import Definition
from perfsuite.matrix.validate import Key, keys_in, problem
from perfsuite.sdk.options import JOB, LIMIT, declared_groups

_ROLES = ("engine", "workload")


class Variation:
    """One block's `vary`. A key applies to those of its engines or workloads that have it."""

    def __init__(
        self,
        vary: Mapping[str, Sequence[Any]],
        definitions: Mapping[str, Sequence[Definition]],
        key: Key,
    ) -> None:
        """Check the keys against `definitions`, which has the block's of each role."""
        self._key: Key = [*key, "vary"]
        self._paths = {name: self._path_of(name, definitions) for name in vary}
        self._refusals: dict[tuple[str, str], MatrixError] = {}
        self._accepted: set[tuple[str, str]] = set()

    def applied(
        self,
        role: str,
        definition: Definition,
        values: Mapping[str, Any],
        key: Key,
        params: Mapping[str, Any],
    ) -> Part:
        """Make the part with those `values` that are its own. It may have a `refusal`."""
        plain, written, own = definition.part(key, params), definition.written, {}
        for name, value in values.items():
            owner, *path = self._paths[name]
            if owner == role and _is_under_test(definition, path[0]):
                written, own[name] = _with_value(written, path, value), value
        if not own:
            return plain
        named = [(name, repr(value)) for name, value in own.items()]
        try:
            part = replace(definition, written=written).part(self._key, params)
        except MatrixError as error:
            self._refusals |= dict.fromkeys(named, error)
            return replace(plain, varied=own, refusal=f"{error} Add the combination to `exclude`.")
        self._accepted.update(named)
        return replace(part, varied=own)

    def require_usable_values(self) -> None:
        """Refuse a value that is refused in every combination, as that is a mistake."""
        for value, error in self._refusals.items():
            if value not in self._accepted:
                raise error

    def _path_of(self, name: str, definitions: Mapping[str, Sequence[Definition]]) -> list[str]:
        """Give the role that the key belongs to, and its way through that one's tables."""
        path = keys_in(name)
        where: Key = [*self._key, *path]
        roles = [path.pop(0)] if path[1:] and path[0] in _ROLES else _ROLES
        owners = [r for r in roles if any(_is_under_test(each, path[0]) for each in definitions[r])]
        if len(owners) == 1:
            return [*owners, *path]
        if owners:
            raise problem(where, f"is a key of both. Write engine.{name} or workload.{name}.")
        keys = {k: each for role in roles for each in definitions[role] for k in _groups(each)}
        if path[0] in keys:
            why = "Only keys under test can vary. Put a workload's sizes into `params`."
            raise problem(where, f"is part of the job, or a limit. {why}")
        known = [k for k, each in keys.items() if _is_under_test(each, k)]
        raise problem(where, f"no engine or workload of the block has it. {suggest(name, known)}")


def _groups(definition: Definition) -> Mapping[str, object]:
    return declared_groups(definition.implementation.options_type)


def _is_under_test(definition: Definition, key: str) -> bool:
    return _groups(definition).get(key, JOB) not in (JOB, LIMIT)


def _with_value(table: Any, path: Sequence[str], value: Any) -> Any:
    if not path:
        return value
    table = table if isinstance(table, dict) else {}
    return {**table, path[0]: _with_value(table.get(path[0], {}), path[1:], value)}
