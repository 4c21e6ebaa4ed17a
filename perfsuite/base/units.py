"""Quantities as people write and read them: `80 ms`, `0.6 GB`, `2%`."""

from __future__ import annotations

import math
import re
import unicodedata

SECONDS = "s"
BYTES = "B"
JOULES = "J"
RATE = "1/s"
BASE_UNITS = (SECONDS, BYTES, JOULES, RATE)
PERCENT = "%"


def more_is_better(unit: str, better: str | None = None) -> bool:
    """Where a metric does not say which is `better`, its unit does."""
    return better == "higher" if better else unit == RATE


def _spellings(scales: dict[str, float]) -> dict[str, float]:
    return {name: scale for names, scale in scales.items() for name in names.split()}


_SCALES = {
    SECONDS: _spellings(
        {
            "ns nsec nanosecond nanoseconds": 1e-9,
            "us \N{GREEK SMALL LETTER MU}s usec microsecond microseconds": 1e-6,
            "ms msec millisecond milliseconds": 1e-3,
            "s sec secs second seconds": 1,
            "min mins minute minutes": 60,
            "h hr hour hours": 3600,
        }
    ),
    BYTES: {
        **_spellings({"b byte bytes": 1}),
        **{f"{prefix}b": 1000.0**power for power, prefix in enumerate("kmgt", 1)},
        **{f"{prefix}ib": 1024.0**power for power, prefix in enumerate("kmgt", 1)},
    },
    RATE: _spellings({"/s /sec items/s it/s qps rps tps ips ops fps hz": 1, "/min": 1 / 60}),
    JOULES: _spellings({"j joule joules": 1, "mj": 1e-3, "kj": 1e3, "wh": 3600, "kwh": 3.6e6}),
    PERCENT: _spellings({"% percent": 0.01}),
}
# What a rate counts, or a cost is of.
_THINGS = re.compile(
    r"1?|queries|(it|item|iter|iteration|op|call|step|run|req|request|query|infer|inference|sample"
    r"|example|seq|sequence|tok|token|word|sentence|doc|document|row|img|image|frame|batch(e)?)s?"
)
_EXAMPLES = {
    SECONDS: '"80ms", "2s" or "10min"',
    BYTES: '"600MiB" or "0.6GB"',
    RATE: '"50/s"',
    JOULES: '"20J"',
    PERCENT: '"2%"',
}
_QUANTITY = re.compile(r"([-+]?[\d.,_]{1,30}(?:e[-+]?\d{1,3})?)\s*(.*)")
_SHOWN = {
    SECONDS: (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)),
    BYTES: (("GiB", 2.0**30), ("MiB", 2.0**20), ("KiB", 2.0**10), ("B", 1.0)),
}


def parse_quantity(written: object, unit: str) -> float:
    """A positive amount of `unit`, or of 1 for a percentage. Raises ValueError with the fix."""
    match = _QUANTITY.fullmatch(unicodedata.normalize("NFKC", str(written)).strip().lower())
    unreadable = ValueError(f"cannot read {written!r}. Write it like {_EXAMPLES[unit]}.")
    if match is None:
        raise unreadable
    digits, suffix = match[1], match[2].replace(" ", "")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", digits):
        raise ValueError(
            f"{written!r} is ambiguous: the comma may mark thousands or decimals. "
            "Leave it out, or use a point."
        )
    try:
        number = float(digits.replace(",", "."))
    except ValueError:
        raise unreadable from None
    if not suffix and unit == PERCENT:
        raise ValueError(
            f"{written!r} is ambiguous: it may mean {number:g}% or {number * 100:g}%. "
            f'Write "{number:g}%" or "{number * 100:g}%", with the quotes.'
        )
    if not suffix:
        raise ValueError(
            f"{written!r} is ambiguous without a unit. Write it like {_EXAMPLES[unit]}."
        )
    if suffix not in _SCALES[unit]:
        raise unreadable
    value = number * _SCALES[unit][suffix]
    if not 0 < value < math.inf:
        raise ValueError(f"{written!r} must be finite and above zero.")
    return value


def parse_amount(written: object, unit: str) -> float:
    """An amount of a metric. In a unit of the metric's own, that is a number, which may be 0."""
    if unit in BASE_UNITS:
        return parse_quantity(written, unit)
    number = str(written).strip().lower().removesuffix(unit.lower()).strip()
    if not re.fullmatch(r"\d{1,30}(\.\d{1,30})?(e[-+]?\d{1,2})?", number):
        raise ValueError(
            f"cannot read {written!r}. Write a number{unit and f' of {unit}'}, like 12.5."
        )
    return float(number)


def conversion(written: str) -> tuple[str, float] | None:
    """The unit in which we would store another tool's figure, and the factor to it."""
    text = unicodedata.normalize("NFKC", written).lower().replace("_", " ").replace(" per ", "/")
    above, _, below = "".join(text.split()).partition("/")
    if below in _SCALES[SECONDS]:
        count = 1 if _THINGS.fullmatch(above) else _SCALES[BYTES].get(above)
        return (RATE, count / _SCALES[SECONDS][below]) if count else None
    units = BASE_UNITS if _THINGS.fullmatch(below) else ()
    return next(((unit, _SCALES[unit][above]) for unit in units if above in _SCALES[unit]), None)


def format_quantity(value: float, unit: str, *, digits: int = 3) -> str:
    if unit not in _SHOWN:
        return _round(value, digits) + ("/s" if unit == RATE else f" {unit}".rstrip())
    name, scale = next((step for step in _SHOWN[unit] if abs(value) >= step[1]), _SHOWN[unit][-1])
    return f"{_round(value / scale, digits)} {name}"


def _round(value: float, digits: int) -> str:
    if value == 0 or abs(value) < 1e-3:
        return f"{value:.{digits}g}"
    return f"{value:.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def rough_duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds >= 100 else f"{max(1, seconds):.0f} s"
