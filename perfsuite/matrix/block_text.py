"""Writes the block that has one case alone, for the user to paste."""

import json
from typing import Any

from perfsuite.matrix.case import Case
from perfsuite.matrix.validate import format_key

_CHOOSE_CASES = ("workload", "engine", "params", "vary", "exclude", "known_faults", "reference")


def block_text(case: Case) -> str:
    """Keep the settings of the case's block, so that it has the same id and the same limits."""
    whole = case.family or case
    lines = [f"workload = {_toml(whole.workload.name)}", f"engine = {_toml(whole.engine.name)}"]
    if whole.reference.name != whole.engine.name:
        lines.append(f"reference = {_toml(whole.reference.name)}")
    lines += [f"{format_key(['params', k])} = {_toml([v])}" for k, v in whole.params.items()]
    lines += [f"vary.{name} = {_toml([value])}" for name, value in whole.varied.items()]
    lines += [f"{k} = {_toml(v)}" for k, v in whole.block.items() if k not in _CHOOSE_CASES]
    return "\n".join(["[[matrix]]", *lines])


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        inner = ", ".join(f"{format_key([key])} = {_toml(each)}" for key, each in value.items())
        return f"{{ {inner} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)
