"""Multiplies a matrix's blocks into cases."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from perfsuite.errors import MatrixError, suggest
from perfsuite.matrix.case import Case, Part, case_id
from perfsuite.matrix.kinds import Definition, define
from perfsuite.matrix.metrics import probe_metrics
from perfsuite.matrix.tables import Block, Defaults, Document, Settings
from perfsuite.matrix.validate import Key, problem, validate

MAX_CASES = 100_000

_EXCLUDES_ALL = "is empty, which would exclude every case."
_SETTINGS = tuple(setting.name for setting in dataclasses.fields(Settings))


def expand(document: Document) -> tuple[Case, ...]:
    blocks = [validate(Block, table, ["matrix", n]) for n, table in enumerate(document.matrix)]
    count = sum(math.prod(map(len, _axes(block).values())) for block in blocks)
    if count > MAX_CASES:
        shown = f"{count:,}" if count < 10**18 else "more than 10^18"
        raise MatrixError(
            f"matrix: the blocks multiply to {shown} cases, and the limit is {MAX_CASES:,}. "
            "Shorten the lists, or split the file."
        )
    try:
        probe_metrics()
    except ValueError as error:
        raise MatrixError(f"an installed probe is not usable: {error}") from None
    expander = _Expander(document)
    cases: dict[str, Case] = {}
    for index, block in enumerate(blocks):
        key: Key = ["matrix", index]
        settings = _settings(document.defaults, block, document.matrix[index])
        for case in expander.cases(block, settings, key):
            cases[case.id] = _merge(cases[case.id], case, key) if case.id in cases else case
    return tuple(cases.values())


def _axes(block: Block) -> dict[tuple[str, ...], list[Any]]:
    axes: dict[tuple[str, ...], list[Any]] = {
        ("workload",): block.workload,
        ("engine",): block.engine,
    }
    return axes | {("params", name): values for name, values in block.params.items()}


def _settings(defaults: Defaults, block: Block, written: Mapping[str, Any]) -> Settings:
    return Settings(**{k: getattr(block if k in written else defaults, k) for k in _SETTINGS})


class _Expander:
    def __init__(self, document: Document) -> None:
        threads = {"threads": document.defaults.threads} if document.defaults.threads else {}
        self._engines = {
            name: define("engines", name, {**threads, **table})
            for name, table in document.engines.items()
        }
        self._workloads = {
            name: define("workloads", name, table) for name, table in document.workloads.items()
        }
        self._engine_parts = {
            name: engine.part(["engines", name], {}) for name, engine in self._engines.items()
        }
        for name, workload in self._workloads.items():
            workload.part(["workloads", name], {})

    def cases(self, block: Block, settings: Settings, key: Key) -> Iterator[Case]:
        self._check_names(block, key)
        if {} in block.exclude:
            raise problem([*key, "exclude", block.exclude.index({})], _EXCLUDES_ALL)
        rules = [_rule(block, r, [*key, "exclude", n]) for n, r in enumerate(block.exclude)]
        faults = [
            (fault, _rule(block, fault.where, [*key, "known_faults", index, "where"]))
            for index, fault in enumerate(block.known_faults)
        ]
        tags = frozenset(block.tags)
        for name, values in itertools.product(
            block.workload, itertools.product(*block.params.values())
        ):
            params = dict(zip(block.params, values, strict=True))
            chosen = {**params, "workload": name}
            engines = [e for e in block.engine if not _matches({**chosen, "engine": e}, rules)]
            if not engines:
                continue
            workload = self._workloads[name].part([*key, "params"], params)
            reference = block.reference or engines[0]
            _check_accepts(self._engines[reference], self._workloads[name], key)
            for engine in engines:
                here = {**chosen, "engine": engine}
                _check_accepts(self._engines[engine], self._workloads[name], key)
                _check_traffic(self._engine_parts[engine], workload, settings, key)
                yield Case(
                    id=case_id(name, self._engine_parts[engine], params, settings.load),
                    workload=workload,
                    engine=self._engine_parts[engine],
                    params=params,
                    tags=tags,
                    settings=settings,
                    budget=block.budget,
                    reference=self._engine_parts[reference],
                    known_faults=tuple(fault for fault, rule in faults if _matches(here, [rule])),
                )

    def _check_names(self, block: Block, key: Key) -> None:
        for axis, values in _axes(block).items():
            if not values:
                raise problem([*key, *axis], "is empty, which would leave the block with no cases.")
        for field, names, section, defined in (
            ("workload", block.workload, "workloads", self._workloads),
            ("engine", block.engine, "engines", self._engines),
            ("reference", [block.reference] if block.reference else [], "engines", self._engines),
        ):
            for name in names:
                if name not in defined:
                    raise problem(
                        [*key, field], f"there is no [{section}.{name}]. {suggest(name, defined)}"
                    )


def _check_accepts(engine: Definition, workload: Definition, key: Key) -> None:
    if set(engine.implementation.accepts).isdisjoint(workload.implementation.provides):
        raise problem(
            key,
            f"engine {engine.name!r} ({engine.kind}) cannot run workload {workload.name!r} "
            f"({workload.kind}). Choose another engine, or exclude the pair.",
        )


def _check_traffic(engine: Part, workload: Part, settings: Settings, key: Key) -> None:
    for role, part in (("engine", engine), ("workload", workload)):
        if settings.load and not part.is_concurrent:
            raise problem(
                [*key, "load"],
                f"{role} {part.name!r} ({part.kind}), with its options, takes one call at a time.",
            )
    if workload.options.get("cycle") and not engine.traits.is_dynamic:
        raise problem(
            key,
            f"engine {engine.name!r} ({engine.kind}), with its options, is built for one shape, so "
            f"it cannot go through the `cycle` of {workload.name!r}. Use params instead.",
        )
    if settings.tolerance.score and not workload.options.get("dataset"):
        raise problem([*key, "tolerance"], f"a score needs a `dataset` on {workload.name!r}.")


def _rule(block: Block, entry: Mapping[str, Any], key: Key) -> dict[str, list[Any]]:
    """Return the values that an entry matches. One that can match nothing is refused as a typo."""
    axes = {axis[-1]: values for axis, values in _axes(block).items()}
    rule = {}
    for name, written in entry.items():
        where: Key = [*key, name]
        if name not in axes:
            raise problem(where, f"the block has no such list. {suggest(name, axes)}")
        several = isinstance(written, list) and written not in axes[name]
        rule[name] = written if several else [written]
        for value in rule[name]:
            if value not in axes[name]:
                raise problem(where, f"{value!r} is not in the list. {suggest(value, axes[name])}")
    return rule


def _matches(chosen: Mapping[str, Any], rules: list[dict[str, list[Any]]]) -> bool:
    return any(all(chosen[name] in values for name, values in rule.items()) for rule in rules)


def _merge(first: Case, second: Case, key: Key) -> Case:
    """Join a case that two blocks both give. They must agree on it."""
    if (first.workload, first.engine) != (second.workload, second.engine):
        raise problem(key, f"two different cases get the id {first.id!r}. Rename one of them.")
    if (first.settings, first.budget) != (second.settings, second.budget):
        raise problem(
            key,
            f"{first.id} is also in an earlier block, with other settings or another budget. "
            "Exclude it from one of them.",
        )
    return dataclasses.replace(
        first, tags=first.tags | second.tags, known_faults=first.known_faults + second.known_faults
    )
