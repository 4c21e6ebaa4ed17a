"""What a matrix expands to."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from perfsuite.base.files import digest_value
from perfsuite.masking import is_credential, may_be_secret, without_credentials
from perfsuite.matrix.metrics import (
    OF_A_CALL,
    OF_A_GPU,
    OF_DRIVERS,
    declaring,
    metric_of,
    probe_metrics,
)
from perfsuite.matrix.tables import Defaults, KnownFault, Load, Settings, Waiver
from perfsuite.results.names import STATISTICS, with_values
from perfsuite.sdk.metric import Metric
from perfsuite.sdk.options import Group, Traits
from perfsuite.sdk.workload import MODEL_SIZE, Member
from perfsuite.worker.drivers.each_call import OF_A_STREAM

_LONGEST_ID_PART = 40
_LONGEST_ID = 160
_PLAIN = re.compile(r"[A-Za-z0-9_.+-]+")
_OF_A_STREAM = frozenset(metric.name for metric in OF_A_STREAM)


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
    member_key: str | None = None
    is_a_process: bool = False
    has_varying_outputs: bool = False
    was: str | None = None
    job_files: tuple[str, ...] = ()
    varied: Mapping[str, Any] = field(default_factory=dict)  # its values of the block's `vary`
    refusal: str | None = None  # why those values do not go together, so that it cannot run

    def job_definition(self) -> dict[str, Any]:
        kept = {k: v for k, v in self.options.items() if k not in self.not_in_fingerprint}
        return {"kind": self.kind, **kept}


@dataclass(frozen=True, slots=True)
class Case:
    """One workload on one engine, with the settings by which it is measured and judged."""

    id: str
    workload: Part
    engine: Part
    params: Mapping[str, Any]
    tags: frozenset[str]
    settings: Settings
    budget: Mapping[str, float]
    reference: Part  # the engine whose outputs count as right
    known_faults: tuple[KnownFault, ...] = ()
    reference_workload: Part | None = None  # where `vary` gives the reference another one
    block: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)  # as written
    # The base's own matrix gates these figures or has budgets on them, so they are measured too.
    judged_by_base: frozenset[str] = frozenset()
    # One test of a suite, say, has the case that stood for the whole suite, and its place in it.
    family: "Case | None" = field(default=None, repr=False)
    member: Member | None = None

    @property
    def is_a_family(self) -> bool:
        """Say whether it stands for several cases, which only a worker can list."""
        key = self.workload.member_key
        return key is not None and key not in self.workload.options

    def with_member(self, member: Member) -> "Case":
        """Return one of the cases that this family stands for."""
        chosen, workload = {str(self.workload.member_key): member["value"]}, self.workload
        files = (*workload.job_files, *member["job_files"])
        return replace(
            self,
            id=_with_member(self.id, member),
            workload=replace(workload, options={**workload.options, **chosen}, job_files=files),
            params={**self.params, **chosen},
            family=self,
            member=member,
        )

    @property
    def fingerprint(self) -> str:
        """Return a digest that is equal for runs whose figures belong in one series."""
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

    @property
    def varied(self) -> dict[str, Any]:
        return {**self.workload.varied, **self.engine.varied}

    @property
    def configuration(self) -> str:
        """Name what it runs its job on: the engine, with the varied values."""
        return with_values(self.engine.name, self.varied)

    @property
    def is_reference(self) -> bool:
        return self.engine == self.reference and self.reference_workload is None

    @property
    def as_reference(self) -> "Case":
        """Return the case whose outputs count as right for this one, with this one's settings."""
        if self.family and self.member:
            own = self.family.as_reference.with_member(self.member)
            return replace(own, settings=self.settings, budget=self.budget)
        workload, engine = self.reference_workload or self.workload, self.reference
        name = case_id(workload, engine, self.params, self.settings.load)
        return replace(self, id=name, workload=workload, engine=engine, reference_workload=None)

    @property
    def cycles_sizes(self) -> bool:
        return bool(self.workload.options.get("cycle"))

    @property
    def metrics(self) -> dict[str, Metric]:
        """Return the metrics that the case may give, with the limits from its settings."""
        traits = self.engine.traits
        streams = self.workload.streams or traits.may_stream
        lacked = {*traits.lacks, *(() if streams else _OF_A_STREAM)}
        of_calls = (*OF_A_CALL, *self.workload.metrics, *probe_metrics())
        if self.workload.is_a_process:
            times = (each for each in OF_DRIVERS if not each.includes_load)
            of_calls, lacked = (*times, *self.workload.metrics), set(_OF_A_STREAM)
        found = (
            *(each for each in of_calls if traits.is_called and each.name not in lacked),
            *self.engine.metrics,
            *(OF_A_GPU if traits.gpu or traits.may_use_gpu else ()),
            MODEL_SIZE,
        )
        load = self.settings.load
        has = {None: True, "cycle": self.cycles_sizes and self.warms_up}
        has |= {"rate": bool(load and load.rate), "within": bool(load and load.within)}
        return {each.name: self._with_limits(each) for each in found if has[each.only_with]}

    def _with_limits(self, metric: Metric) -> Metric:
        keys = {"floor": metric.floor_key, "threshold": metric.threshold_key}
        given = {limit: getattr(self.settings, key) for limit, key in keys.items() if key}
        if metric.fewest_calls and metric.name in (self.settings.gate or ()):
            given["gate"] = "default"  # so that a history follows it
        return _changed(metric, **given) if given else metric

    @property
    def is_timed_under_load(self) -> bool:
        """Say whether its timed calls overlap. A search for capacity comes after single ones."""
        return bool(self.settings.load and not self.settings.load.within)

    @property
    def per_call_metrics(self) -> list[str]:
        """List the metrics that need each call timed by itself. Under load, each is anyway."""
        asked = self.metrics if self.is_timed_under_load else self.judged
        return [name for name, each in self.metrics.items() if each.fewest_calls and name in asked]

    @property
    def gated(self) -> list[str]:
        metrics = self.metrics
        if self.settings.gate is None:
            return [name for name, metric in metrics.items() if metric.gate == "default"]
        return [name for name in self.settings.gate if name in metrics]

    @property
    def judged_figures(self) -> frozenset[str]:
        """Name the metrics, or statistics of them, that are gated or have a budget."""
        return self.judged_by_base.union(self.gated, self.budget)

    @property
    def judged(self) -> dict[str, Metric]:
        """Return the metrics that the judged figures are of."""
        figures = self.judged_figures
        parts = (key.rpartition("_") for key in figures)
        names = figures.union(name for name, _, end in parts if end in STATISTICS)
        return {name: metric for name, metric in self.metrics.items() if name in names}

    @property
    def conditional(self) -> frozenset[str]:
        """Name the metrics that the case has only if it turns out to stream, or to use a GPU."""
        of_a_gpu = () if self.engine.traits.gpu else (each.name for each in OF_A_GPU)
        return frozenset([*(() if self.workload.streams else _OF_A_STREAM), *of_a_gpu])

    @property
    def tests(self) -> int:
        """Count the gated metrics that the case is known to have before it runs."""
        return len([name for name in self.gated if name not in self.conditional] or self.gated)

    def metric_of(self, figure: str) -> Metric:
        """Find the metric of a key of its budget."""
        with declaring(self.workload.metrics):
            return metric_of(figure)

    @property
    def needs_fresh_process(self) -> bool:
        """Say whether launches must be plain and load alone. A budget takes no estimate."""
        budgeted = {self.metric_of(figure).name for figure in self.budget}
        return any(
            metric.needs_fresh_process or (metric.includes_load and name in budgeted)
            for name, metric in self.judged.items()
        )

    @property
    def may_fork(self) -> bool:
        return self.settings.fork and not self.needs_fresh_process

    def identity(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "workload": self.workload.name,
            "engine": self.engine.name,
            "params": dict(self.params),
            "varied": self.varied,
            "fingerprint": self.fingerprint,
        }


@dataclass(frozen=True)
class Matrix:
    path: Path
    defaults: Defaults
    cases: tuple[Case, ...]
    waivers: tuple[Waiver, ...] = ()
    is_a_file: bool = True  # Otherwise a command line made it, and it holds for every commit.

    @property
    def root(self) -> Path:
        return self.path.parent


def wholes(cases: Iterable[Case]) -> tuple[Case, ...]:
    """Put each family back in the place of its members."""
    return tuple({each.id: each for each in (case.family or case for case in cases)}.values())


@cache
def _changed(metric: Metric, **given: Any) -> Metric:
    """Cache a changed Metric, which is slow to validate and is asked for after every launch."""
    return replace(metric, **given)


def case_id(
    workload: Part, engine: Part, params: Mapping[str, Any], load: Load | None = None
) -> str:
    """Make an id of only those characters that `pytest -k` takes."""
    named = [f"{_slug(key)}_{_param_slug(key, params[key])}" for key in sorted(params)]
    varied = {**workload.varied, **engine.varied}
    named += [f"{_slug(key)}_{_varied_slug(key, varied[key])}" for key in sorted(varied)]
    named += [f"{key}_{value:g}" for key, value in load.given().items()] if load else []
    variant = [] if engine.traits.variant in engine.name else [engine.traits.variant]
    words = [_slug(workload.name), _slug(engine.name), *variant, *named]
    return _shorten("-".join(words), _LONGEST_ID)


def _with_member(family: str, member: Member) -> str:
    name = member["name"]
    return _shorten(f"{family}-{name if _PLAIN.fullmatch(name) else _slug(name)}", _LONGEST_ID)


def _param_slug(name: str, value: object) -> str:
    """Put a param into an id. An id is never masked, so a credential becomes a digest."""
    holds_secret = is_credential(name, value) or without_credentials(str(value)) != str(value)
    return digest_value(value)[:6] if holds_secret else _slug(value)


def _varied_slug(name: str, value: object) -> str:
    """Keep the end of a path or of a factory's name, which is what tells it from the others."""
    if may_be_secret(name, value):
        return digest_value(value)[:6]
    text = re.sub("[/:]", ".", value) if isinstance(value, str) else ""
    if not _PLAIN.fullmatch(text):
        return _slug(value)
    is_short = len(text) <= _LONGEST_ID_PART
    return text if is_short else f"{digest_value(value)[:8]}.{text[9 - _LONGEST_ID_PART :]}"


def _slug(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list) and all(type(item) is int for item in value):
        value = "x".join(map(str, value))
    text = str(value)
    if _PLAIN.fullmatch(text):
        return _shorten(text, _LONGEST_ID_PART)
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    readable = re.sub(r"[^A-Za-z0-9.]+", "_", plain).strip("_")[: _LONGEST_ID_PART // 2]
    exact = unicodedata.normalize("NFC", value) if isinstance(value, str) else value
    return f"{readable}.{digest_value(exact)[:6]}".lstrip(".")


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 9]}.{digest_value(text)[:8]}"
