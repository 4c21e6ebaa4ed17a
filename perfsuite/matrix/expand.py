"""Multiplies a matrix's blocks into cases."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from perfsuite.errors import MatrixError, suggest
from perfsuite.matrix.case import Case, Part, case_id
from perfsuite.matrix.kinds import Definition, define
from perfsuite.matrix.metrics import probe_metrics
from perfsuite.matrix.tables import Block, Defaults, Document, Settings, dotted
from perfsuite.matrix.validate import Key, problem, validate
from perfsuite.matrix.vary import Variation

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
        written = document.matrix[index]
        settings = _settings(document.defaults, block, written)
        for case in expander.cases(block, settings, written, key):
            cases[case.id] = _merge(cases[case.id], case, key) if case.id in cases else case
    return tuple(cases.values())


def _axes(block: Block) -> dict[tuple[str, ...], list[Any]]:
    axes: dict[tuple[str, ...], list[Any]] = {
        ("workload",): block.workload,
        ("engine",): block.engine,
    }
    lists = {"params": block.params, "vary": block.vary}
    return axes | {(key, name): values for key in lists for name, values in lists[key].items()}


def _combinations(lists: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(lists, each, strict=True)) for each in itertools.product(*lists.values()))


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
        for name, engine in self._engines.items():
            engine.part(["engines", name], {})
        for name, workload in self._workloads.items():
            workload.part(["workloads", name], {})

    def cases(
        self, block: Block, settings: Settings, written: Mapping[str, Any], key: Key
    ) -> Iterator[Case]:
        self._check_names(block, key)
        if {} in block.exclude:
            raise problem([*key, "exclude", block.exclude.index({})], _EXCLUDES_ALL)
        rules = [_rule(block, r, [*key, "exclude", n]) for n, r in enumerate(block.exclude)]
        faults = [
            (fault, _rule(block, fault.where, [*key, "known_faults", index, "where"]))
            for index, fault in enumerate(block.known_faults)
        ]
        named = [*block.engine, *filter(None, [block.reference])]
        roles = {
            "engine": [self._engines[name] for name in named],
            "workload": [self._workloads[name] for name in block.workload],
        }
        variation, tags = Variation(block.vary, roles, key), frozenset(block.tags)
        combinations = list(_combinations(block.vary))

        @cache
        def engine_part(name: str, number: int) -> Part:
            where, values = ["engines", name], combinations[number]
            return variation.applied("engine", self._engines[name], values, where, {})

        for name, params in itertools.product(block.workload, _combinations(block.params)):
            job, definition = {**params, "workload": name}, self._workloads[name]
            chosen = {
                (engine, number): {**job, **values, "engine": engine}
                for engine in block.engine
                for number, values in enumerate(combinations)
            }
            if not (kept := [each for each in chosen if not _matches(chosen[each], rules)]):
                continue
            workloads = {
                n: variation.applied(
                    "workload", definition, combinations[n], [*key, "params"], params
                )
                for n in dict.fromkeys(number for _, number in kept)
            }
            reference = block.reference or kept[0][0]
            first = next((n for engine, n in kept if engine == reference), kept[0][1])
            _check_accepts(self._engines[reference], definition, key)
            for engine, number in kept:
                part, workload = engine_part(engine, number), workloads[number]
                _check_accepts(self._engines[engine], definition, key)
                _check_traffic(part, workload, settings, key)
                yield Case(
                    id=case_id(workload, part, params, settings.load),
                    workload=workload,
                    engine=part,
                    params=params,
                    tags=tags,
                    settings=settings,
                    budget=block.budget,
                    reference=engine_part(reference, first),
                    known_faults=tuple(
                        f for f, rule in faults if _matches(chosen[engine, number], [rule])
                    ),
                    reference_workload=None if workloads[first] == workload else workloads[first],
                    block=written,
                )
        variation.require_usable_values()

    def _check_names(self, block: Block, key: Key) -> None:
        for axis, values in _axes(block).items():
            if not values:
                raise problem([*key, *axis], "is empty, which would leave the block with no cases.")
        for name in block.vary.keys() & block.params.keys():
            raise problem([*key, "vary", name], "is in `params` too. Leave one of them out.")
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
    plain = {name: value for name, value in entry.items() if name in axes}
    nested = {name: value for name, value in entry.items() if name not in axes}
    for name, written in (plain | dict(dotted(nested))).items():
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
