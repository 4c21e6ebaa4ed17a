"""Picks the part of a sample that a call gets."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from perfsuite.errors import suggest

# Ids, labels and dates are single words. Chinese, Japanese and Thai have no spaces between words.
_PROSE = re.compile(r"[^\W\d_]\S*\s+\S*[^\W\d_]|[\u0e00-\u0e7f\u3040-\u9fff]{8}")


def pick(sample: Any, field: str) -> Any:
    """Give a column or key. Dots go deeper, as in "turns.0". Raises ValueError if it is absent."""
    if isinstance(sample, Mapping) and field in sample:
        return sample[field]
    for step in field.split("."):
        if isinstance(sample, Mapping) and step in sample:
            sample = sample[step]
        elif isinstance(sample, list) and step.isdecimal() and int(step) < len(sample):
            sample = sample[int(step)]
        else:
            hint = suggest(step, list(sample)) if isinstance(sample, Mapping) else ""
            raise ValueError(f"it has no field {field!r}. {hint}".strip())
    return sample


def text_column(samples: Sequence[Any]) -> str | None:
    """Give the only column of these samples, or the only one that mostly holds prose."""
    if not (samples and all(isinstance(each, Mapping) for each in samples)):
        return None

    def is_prose(column: str) -> bool:
        cells = (each.get(column) for each in samples)
        return sum(isinstance(c, str) and bool(_PROSE.search(c)) for c in cells) > len(samples) / 2

    columns: list[str] = list(samples[0])
    found = columns if len(columns) == 1 else list(filter(is_prose, columns))
    return found[0] if len(found) == 1 else None
