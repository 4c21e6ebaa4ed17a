"""History decodes results with a model of its own, for speed. These hold it to the real one."""

import types
import typing
from pathlib import Path

import msgspec
import pytest

from perfsuite.results import series
from perfsuite.results.read import read_run
from perfsuite.results.records import CaseResult, MetricSamples, Run

SAMPLES = sorted((Path(__file__).parents[1] / "samples").glob("results-format-*.json"))
TWINS = {series._Run: Run, series._Case: CaseResult, series._Metric: MetricSamples}
# These are decoded later or in part, so their types differ.
DEFERRED = {"samples", "summary", "versions"}


def plain(hint):
    """Spell a type without its constraints, and with each record in place of its twin."""
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return plain(inner[0])
    if origin is typing.Literal:
        return str
    if origin in (typing.Union, types.UnionType):
        return frozenset(map(plain, inner))
    return (origin, *map(plain, inner)) if origin else TWINS.get(hint, hint)


@pytest.mark.parametrize("quick", TWINS, ids=lambda each: each.__name__)
def test_each_key_has_the_records_type_and_default(quick):
    for field in msgspec.structs.fields(quick):
        real = TWINS[quick].model_fields[field.name]
        if field.name != "format":  # which the reader requires before it validates
            assert field.required == real.is_required(), field.name
        if field.name not in DEFERRED:
            assert plain(field.type) == plain(real.annotation), field.name
            if field.default is not msgspec.NODEFAULT:
                assert field.default == real.default, field.name


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_both_models_read_the_same_figures(sample):
    found, commits = series.read_series([sample], lambda _: True)
    run = read_run(sample, pytest.fail)
    cases = {case.id: case for case in run.cases}
    assert commits == [run.commit]
    assert "latency" in {each.metric for each in found}
    for each in found:
        case = cases[each.id]
        assert list(each.values) == [pytest.approx(case.figure(each.metric))]
        assert (each.unit, each.limits.threshold) == (
            case.metrics[each.metric].unit,
            case.threshold,
        )
        assert msgspec.json.decode(each.versions[0]) == case.versions
