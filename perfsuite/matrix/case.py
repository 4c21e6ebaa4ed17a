"""What a matrix expands to."""

import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from perfsuite.base.files import digest_value
from perfsuite.masking import is_credential, without_credentials
from perfsuite.matrix.metrics import OF_A_CALL, OF_A_GPU, OF_A_STREAM, probe_metrics
from perfsuite.matrix.tables import Defaults, KnownFault, Load, Settings, Waiver
from perfsuite.results.names import GROWTH, STREAM_PARTS, TAILS
from perfsuite.sdk.metric import Metric
from perfsuite.sdk.options import Group, Traits

_LONGEST_ID_PART = 40
_LONGEST_ID = 160


@dataclass(frozen=True, slots=True)
class Part:
    """A workload or an engine, as one case uses it."""

    name: str
    kind: str
    target: str  # "module:Class"
    # Only what differs from the defaults, so that a new option changes no fingerprint.
    options: Mapping[str, Any]
    not_in_fingerprint: frozenset[str]
    traits: Traits
    groups: Mapping[str, Group | None] = field(default_factory=dict, repr=False)
    metrics: tuple[Metric, ...] = field(default=(), repr=False)  # its own
    streams: bool = False
    is_concurrent: bool = False
    was: str | None = None
    job_files: tuple[str, ...] = ()

    def job_definition(self) -> dict[str, Any]:
        kept = {k: v for k, v in self.options.items() if k not in self.not_in_fingerprint}
        return {"kind": self.kind, **kept}


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    workload: Part
    engine: Part
    params: Mapping[str, Any]
    tags: frozenset[str]
    settings: Settings
    budget: Mapping[str, float]
    reference: Part  # the engine whose outputs count as right
    known_faults: tuple[KnownFault, ...] = ()

    @property
    def fingerprint(self) -> str:
        """Equal for runs whose figures belong in one series."""
        job = [self.workload.job_definition(), self.engine.job_definition()]
        job += [self.settings.load.given()] if self.settings.load else []
        # An editor may save the same accents composed another way.
        text = unicodedata.normalize("NFC", json.dumps(job, ensure_ascii=False))
        return digest_value(json.loads(text))[:16]

    @property
    def repeatable(self) -> bool:
        return bool(self.workload.options.get("repeatable", True))

    @property
    def is_optional(self) -> bool:
        return bool(self.engine.options.get("optional", False))

    @property
    def warms_up(self) -> bool:
        return bool(self.workload.options.get("warmup", True))

    def on(self, engine: Part) -> "Case":
        """The same job on another engine."""
        name = case_id(self.workload.name, engine, self.params, self.settings.load)
        return replace(self, id=name, engine=engine)

    @property
    def metrics(self) -> dict[str, Metric]:
        """Those that it may give."""
        traits = self.engine.traits
        streamed = OF_A_STREAM if self.workload.streams or traits.may_stream else ()
        of_calls = (*OF_A_CALL, *streamed, *self.workload.metrics, *probe_metrics())
        found = (
            *(each for each in of_calls if traits.is_called and each.name not in traits.lacks),
            *self.engine.metrics,
            *(OF_A_GPU if traits.gpu else ()),
        )
        metrics = {metric.name: metric for metric in found}
        if GROWTH in metrics:
            metrics[GROWTH] = replace(metrics[GROWTH], floor=self.settings.growth_floor)
        for name in metrics.keys() & TAILS.keys() & {*(self.settings.gate or ())}:
            metrics[name] = replace(metrics[name], gate="default")  # so that a history follows it
        return metrics

    @property
    def tails(self) -> list[str]:
        """Those that it measures."""
        named = TAILS if self.settings.load else self.settings.gate or ()
        return [name for name in TAILS if name in named and self.engine.traits.is_called]

    @property
    def gated(self) -> list[str]:
        """The metrics that a comparison judges."""
        metrics = self.metrics
        if self.settings.gate is None:
            return [name for name, metric in metrics.items() if metric.gate == "default"]
        return [name for name in self.settings.gate if name in metrics]

    @property
    def tests(self) -> int:
        """How many of the gated metrics it is known to have before it runs."""
        unknown = () if self.workload.streams else STREAM_PARTS
        return len([name for name in self.gated if name not in unknown] or self.gated)

    def judges(self, *metrics: str) -> bool:
        """Whether any of them is gated or has a budget."""
        return any(name.startswith(metrics) for name in (*self.budget, *self.gated))

    @property
    def judges_load_time(self) -> bool:
        return self.judges("load_time")

    @property
    def may_fork(self) -> bool:
        """A load that is judged does all its imports itself."""
        return self.settings.fork and not self.judges_load_time

    def identity(self) -> dict[str, Any]:
        """The keys that say which case a record is about."""
        return {
            "id": self.id,
            "workload": self.workload.name,
            "engine": self.engine.name,
            "params": dict(self.params),
            "fingerprint": self.fingerprint,
        }


@dataclass(frozen=True)
class Matrix:
    path: Path
    defaults: Defaults
    cases: tuple[Case, ...]
    waivers: tuple[Waiver, ...] = ()

    @property
    def root(self) -> Path:
        return self.path.parent


def case_id(
    workload: str, engine: Part, params: Mapping[str, Any], load: Load | None = None
) -> str:
    """An id made only of characters that `pytest -k` takes."""
    named = [f"{_slug(key)}_{_param_slug(key, params[key])}" for key in sorted(params)]
    named += [f"{key}_{value:g}" for key, value in load.given().items()] if load else []
    variant = [] if engine.traits.variant in engine.name else [engine.traits.variant]
    return _shorten("-".join([_slug(workload), _slug(engine.name), *variant, *named]), _LONGEST_ID)


def _param_slug(name: str, value: object) -> str:
    """An id is never masked, so a credential must not get into it."""
    holds_secret = is_credential(name, value) or without_credentials(str(value)) != str(value)
    return digest_value(value)[:6] if holds_secret else _slug(value)


def _slug(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list) and all(type(item) is int for item in value):
        value = "x".join(map(str, value))
    text = str(value)
    if re.fullmatch(r"[A-Za-z0-9_.+-]+", text):
        return _shorten(text, _LONGEST_ID_PART)
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    readable = re.sub(r"[^A-Za-z0-9.]+", "_", plain).strip("_")[: _LONGEST_ID_PART // 2]
    exact = unicodedata.normalize("NFC", value) if isinstance(value, str) else value
    return f"{readable}.{digest_value(exact)[:6]}".lstrip(".")


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 9]}.{digest_value(text)[:8]}"
