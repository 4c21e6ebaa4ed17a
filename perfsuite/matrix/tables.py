"""The tables of a matrix file, apart from those that engines and workloads define."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from perfsuite.base.units import parse_amount
from perfsuite.errors import UsageError
from perfsuite.matrix.expression import parse_expression
from perfsuite.matrix.metrics import gated_name, gated_names, installed_metrics, metric_of
from perfsuite.matrix.validate import Key, format_key
from perfsuite.results.names import COMPARISON, OUTPUTS, STATISTICS
from perfsuite.sdk.options import (
    JOB,
    LIMIT,
    ONE_OR_MORE,
    UNDER_TEST,
    Count,
    Doc,
    Duration,
    JsonValue,
    Names,
    Parse,
    PathText,
    Percentage,
    Rate,
    Size,
    Table,
    one_of,
)

ALTERNATIONS = ("slices", "calls", "launches")  # the finest first
MOST_CALLERS = 1024


def _budget(written: object) -> object:
    if not isinstance(written, dict):
        raise ValueError('needs a table, such as { latency = "80ms" }.')
    limits = {}
    for figure, limit in written.items():
        unit = metric_of(figure).unit
        try:
            limits[figure] = parse_amount(limit, unit)
        except ValueError as error:
            raise ValueError(f"{figure} = {error}") from None
    return limits


def _limits_on_calls(written: object) -> object:
    if not isinstance(written, dict):
        raise ValueError('needs a table, such as { latency_p99 = "200ms" }.')
    for figure in written:
        if not ((metric := metric_of(figure)).name == "latency" or metric.is_of_tokens):
            raise ValueError(f"{figure} is not a time of each call. Give it a `budget` instead.")
    return _budget(written)


def _budget_schema(_: dict[str, Any]) -> dict[str, Any]:
    limit = {"type": ["string", "number"]}
    names = dict.fromkeys((metric.name for metric in installed_metrics()), limit)
    return {
        "type": "object",
        "properties": names | {f"latency_{each}": limit for each in STATISTICS},
        "patternProperties": {f"^({'|'.join(names)})_({'|'.join(STATISTICS)})$": limit},
        "additionalProperties": False,
    }


def _metric_or(*others: str) -> Parse:
    return Parse(
        lambda written: gated_name(written, others),
        lambda schema: {**schema, "examples": [*gated_names(), *others]},
    )


def _function(written: object) -> object:
    if not re.fullmatch(r"[\w.]+:[\w.]+", str(written).strip()):
        raise ValueError(f'{written!r} should name a module and a function, as in "bench:recall".')
    return str(written).strip()


@dataclass(frozen=True, kw_only=True)
class Tolerance(Table):
    rtol: Annotated[float | None, Field(ge=0), Doc("Relative. The default suits the dtype.")] = None
    atol: Annotated[float | None, Field(ge=0), Doc("Absolute.")] = None
    psnr: Annotated[float | None, Field(ge=0), Doc("The lowest for a checked image, in dB.")] = None
    ssim: Annotated[float | None, Field(le=1), Doc("The lowest for a checked image.")] = None
    top1: Annotated[
        float | None, Field(ge=0, le=1), Doc("The share of best choices that must agree.")
    ] = None
    kl: Annotated[
        float | None, Field(ge=0), Doc("The most KL divergence of a generated token, on average.")
    ] = None
    cosine: Annotated[float | None, Field(gt=0, le=1), Doc("The lowest for any row.")] = None
    score: Annotated[
        Annotated[str, Parse(_function)] | None,
        Doc("module:function, which gives one figure for the dataset's samples and outputs."),
    ] = None
    better: Annotated[str, one_of("higher", "lower"), Doc("Of the score.")] = "higher"
    drop: Annotated[float, Field(ge=0), Doc("How much worse the score may get, in its unit.")] = 0

    def __post_init__(self) -> None:
        if not self.score and (self.drop or self.better != "higher"):
            raise ValueError("`better` and `drop` need a `score`.")


@dataclass(frozen=True, kw_only=True)
class Load(Table):
    concurrency: Annotated[
        Annotated[Count, Field(le=MOST_CALLERS)] | None,
        Doc("Calls at a time; with a rate, at most."),
    ] = None
    rate: Annotated[Rate | None, Doc("Of Poisson arrivals.")] = None
    within: Annotated[
        dict[str, float],
        Parse(_limits_on_calls, _budget_schema),
        Doc("Finds the highest rate at which these limits hold, which is `capacity`."),
    ] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (self.concurrency or self.rate or self.within):
            raise ValueError(
                'needs concurrency = 4, rate = "50/s", or within = { latency_p99 = "200ms" }.'
            )
        if self.rate and self.within:
            raise ValueError("`within` searches for a rate, so leave out `rate`.")

    def given(self) -> dict[str, float]:
        numbers = {"concurrency": self.concurrency, "rate": self.rate}
        numbers |= {f"within_{figure}": self.within[figure] for figure in sorted(self.within)}
        return {key: value for key, value in numbers.items() if value}


def _requirement(written: object) -> object:
    from packaging.requirements import Requirement

    try:
        Requirement(str(written))
    except ValueError:
        raise ValueError(f'{written!r} should name versions, as in "library<2.1".') from None
    return written


@dataclass(frozen=True, kw_only=True)
class KnownFault(Table):
    """A check that is expected to fail, and fails if it passes."""

    reason: str
    library: Annotated[
        Annotated[str, Parse(_requirement)] | None, Doc('Only under these, as in "library<2.1".')
    ] = None
    where: Annotated[dict[str, JsonValue], Doc("Which cases, written as in `exclude`.")] = field(
        default_factory=dict
    )


@dataclass(frozen=True, kw_only=True)
class Settings(Table):
    """What `[defaults]` sets and a block may override."""

    threshold: Annotated[Percentage, LIMIT, Doc("The smallest change worth reporting.")] = 0.02
    ceiling: Annotated[
        Percentage,
        LIMIT,
        Doc("An inconclusive case fails unless it rules out a change this large."),
    ] = 0.10
    tail_threshold: Annotated[
        Percentage, LIMIT, Doc("A change in latency_p99 and its like must exceed this too.")
    ] = 0.10
    startup_threshold: Annotated[
        Percentage, LIMIT, Doc("A change in startup must exceed this too.")
    ] = 0.20
    cpu_threshold: Annotated[
        Percentage, LIMIT, Doc("A change in cpu_time must exceed this too.")
    ] = 0.20
    load: Annotated[Load | None, JOB, Doc("Makes calls overlap.")] = None
    timeout: Annotated[Duration, JOB, Doc("The longest that a load or a call may take.")] = 600.0
    launches: Annotated[Count, JOB, Doc("Worker processes for each case of a run.")] = 3
    min_time: Annotated[Duration, LIMIT, Doc("How long each launch is sampled, at least.")] = 1.0
    min_samples: Annotated[Count, LIMIT, Doc("Samples from each launch, at least.")] = 10
    max_warmup: Annotated[Duration, LIMIT, Doc("When to stop waiting for stable latency.")] = 10.0
    gate: Annotated[
        Annotated[list[Annotated[str, _metric_or()]], Field(min_length=1), ONE_OR_MORE] | None,
        LIMIT,
        Doc("The metrics that a comparison judges. The default is those that say so."),
    ] = None
    memory_floor: Annotated[Size, LIMIT, Doc("Smaller changes in memory do not count.")] = (
        4.0 * 2**20
    )
    growth_floor: Annotated[
        Size,
        Field(gt=0),
        LIMIT,
        Doc("Smaller changes in the bytes kept for each call do not count."),
    ] = 1024.0
    tolerance: Annotated[Tolerance, LIMIT, Doc("How far outputs may differ.")] = Tolerance()
    compare_time: Annotated[Duration, LIMIT, Doc("The time budget for comparing one case.")] = 300.0
    alternate: Annotated[
        str,
        JOB,
        one_of(*ALTERNATIONS),
        Doc("calls: never run both sides at once. launches: nor load them."),
    ] = "slices"
    fork: Annotated[bool, JOB, Doc("false: every launch does its own imports.")] = True


@dataclass(frozen=True, kw_only=True)
class Defaults(Settings):
    threads: Annotated[Count | None, UNDER_TEST, Doc("Threads for every engine.")] = None
    opt_in_tags: Annotated[Names, JOB, Doc("Cases with these tags run only when asked for.")] = (
        field(default_factory=lambda: ["slow"])
    )
    build: Annotated[
        str | None, UNDER_TEST, Doc("A shell command that builds a checkout in place.")
    ] = None
    pythonpath: Annotated[Names, UNDER_TEST, Doc("More folders from which workers import.")] = (
        field(default_factory=list)
    )
    harness: Annotated[
        list[PathText], JOB, ONE_OR_MORE, Doc("Both sides get HEAD's copy of these files.")
    ] = field(default_factory=list)
    pins: Annotated[
        Annotated[list[PathText], ONE_OR_MORE] | None,
        UNDER_TEST,
        Doc("The files that pin the project's packages. The default is those found."),
    ] = None


def dotted(table: Mapping[str, Any], path: Key = ()) -> Iterator[tuple[str, Any]]:
    """Yield the values of nested tables, each under the dotted key that TOML would take."""
    for key, value in table.items():
        inner = [*path, key] if path else key.split(".")
        if isinstance(value, dict):
            yield from dotted(value, inner)
        else:
            yield format_key(inner), value


def _varied(written: object) -> object:
    if not isinstance(written, dict):
        raise ValueError("needs a table, such as { threads = [1, 2] }.")
    return {key: ONE_OR_MORE.convert(values) for key, values in dotted(written)}


@dataclass(frozen=True, kw_only=True)
class Block(Settings):
    """One `[[matrix]]` block."""

    workload: Annotated[Names, JOB]
    engine: Annotated[Names, JOB]
    params: Annotated[
        dict[str, Annotated[list[JsonValue], ONE_OR_MORE]], JOB, Doc("Lists multiply.")
    ] = field(default_factory=dict)
    vary: Annotated[
        dict[str, list[JsonValue]],
        JOB,
        Parse(_varied, lambda _: {"type": "object"}),
        Doc("Lists of values for keys under test, which multiply. The first are the reference."),
    ] = field(default_factory=dict)
    exclude: Annotated[
        list[dict[str, JsonValue]], JOB, ONE_OR_MORE, Doc("Combinations to leave out.")
    ] = field(default_factory=list)
    tags: Annotated[Names, JOB] = field(default_factory=list)
    budget: Annotated[
        dict[str, float], LIMIT, Parse(_budget, _budget_schema), Doc("Limits that fail the case.")
    ] = field(default_factory=dict)
    reference: Annotated[str | None, JOB, Doc("The engine whose outputs count as right.")] = None
    known_faults: Annotated[list[KnownFault], LIMIT, ONE_OR_MORE] = field(default_factory=list)


def _expression(written: object) -> object:
    if isinstance(written, str):
        if not written.strip():
            raise ValueError("is empty. Name the cases, as for -k.")
        try:
            parse_expression(written)
        except UsageError as error:
            raise ValueError(str(error).removeprefix("-k ")) from None
    return written


def _reason(written: object) -> object:
    if isinstance(written, str) and not written.strip():
        raise ValueError("is empty. Say why the cost is worth it.")
    return written


@dataclass(frozen=True, kw_only=True)
class Waiver(Table):
    """One `[[accept]]` entry. It counts only while the base's matrix lacks it."""

    cases: Annotated[str, Parse(_expression), Doc("Which cases, as for -k.")]
    metric: Annotated[str, _metric_or(OUTPUTS, COMPARISON)]
    up_to: Annotated[Percentage | None, Doc("How much worse the metric may get.")] = None
    reason: Annotated[str, Parse(_reason)]

    def __post_init__(self) -> None:
        has_size = self.metric not in (OUTPUTS, COMPARISON)
        if has_size and self.up_to is None:
            raise ValueError('needs a limit, such as up_to = "15%".')
        if not has_size and self.up_to is not None:
            raise ValueError(f"{self.metric!r} has no size, so leave out `up_to`.")


@dataclass(frozen=True, kw_only=True)
class Document(Table):
    accept: Annotated[list[Waiver], LIMIT, ONE_OR_MORE] = field(default_factory=list)
    defaults: Defaults = field(default_factory=Defaults)
    engines: dict[str, dict[str, Any]] = field(default_factory=dict)
    workloads: dict[str, dict[str, Any]] = field(default_factory=dict)
    matrix: Annotated[list[dict[str, Any]], ONE_OR_MORE] = field(default_factory=list)
