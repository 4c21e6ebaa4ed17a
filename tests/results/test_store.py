import json
import tempfile
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfsuite.errors import ResultsError
from perfsuite.results.comparison import Comparison
from perfsuite.results.growing import GrowingFile
from perfsuite.results.migrate import journal_of
from perfsuite.results.read import read_any, read_run
from perfsuite.results.records import CaseResult, MetricSamples, Provenance
from perfsuite.results.store import ComparisonWriter, RunWriter

SAMPLES = Path(__file__).parents[1] / "samples"
MINIMAL = {
    "format": 1,
    "cases": [
        {
            "id": "a",
            "workload": "net",
            "engine": "ort-cpu",
            "params": {},
            "status": "ok",
            "reason": None,
            "metrics": {"latency": {"unit": "s", "samples": [[0.021, 0.020], [0.022]]}},
        }
    ],
}


def result(name):
    metrics = {"latency": MetricSamples(unit="s", samples=[[1, 2]])}
    return CaseResult(id=name, workload="w", engine="e", status="ok", metrics=metrics)


def ids(path, warn=pytest.fail):
    return [case.id for case in read_run(path, warn).cases]


@pytest.mark.parametrize(
    "sample", sorted(SAMPLES.glob("results-format-*.json")), ids=lambda p: p.name
)
def test_every_released_format_opens_whole(sample):
    run = read_run(sample, pytest.fail)
    assert run.model_dump(exclude_unset=True) == json.loads(sample.read_text())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_fixed_keys_alone_make_a_results_file(tmp_path, encoding):
    path = tmp_path / "run.json"
    path.write_text(json.dumps(MINIMAL, indent=1), encoding=encoding, newline="\r\n")
    assert read_run(path, pytest.fail).cases[0].figure("latency") == 0.021


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(MINIMAL)[:-20], "truncated"),
        ("[]", "not a results file"),
        (json.dumps({**MINIMAL, "format": 2}), "Upgrade perfsuite"),
        (json.dumps(MINIMAL).replace("0.022", "NaN"), "samples.1.0.*finite"),
        (json.dumps({**MINIMAL, "cases": MINIMAL["cases"] * 2}), "2 cases with the id 'a'"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    path = tmp_path / "run.json"
    path.write_text(text)
    with pytest.raises(ResultsError, match=f"run.json.*{message}"):
        read_run(path, pytest.fail)


def test_the_file_is_valid_after_every_case(tmp_path):
    copy = tmp_path / "copy.json"
    writer = RunWriter(tmp_path / "results", Provenance(), copy_to=copy)
    writer.add(result("a"))
    assert ids(copy) == ["a"]
    assert not read_run(copy, pytest.fail).complete
    writer.finish(writer.record(True))
    assert read_run(writer.path, pytest.fail).complete
    assert list(writer.path.parent.iterdir()) == [writer.path]


def test_the_journal_of_an_earlier_releases_killed_run_is_still_read(tmp_path):
    path = tmp_path / "run.json"
    path.write_text(json.dumps(MINIMAL | {"complete": False}))
    journal_of(path).mkdir()
    (journal_of(path) / "000002.json").write_text(result("b").model_dump_json())
    (journal_of(path) / "000003.json").write_text('{"id": "cut')
    warnings = []
    assert ids(path, warnings.append) == ["a", "b"]
    assert ["000003.json is truncated" in text for text in warnings] == [True]


@given(
    st.lists(st.tuples(st.sampled_from("abcd"), st.text(), st.sampled_from("ssssnex")), max_size=20)
)
def test_a_growing_file_always_holds_the_latest_of_each_case(steps):
    """After each case it is saved, not saved, edited by a stranger, or robbed of its twin."""
    with tempfile.TemporaryDirectory() as folder:
        path, latest = Path(folder, "run.json"), {}
        file = GrowingFile(path, {"format": 1})
        for name, text, then in steps:
            latest[name] = {"id": name, "text": text}
            file.add(name, json.dumps(latest[name]))
            if then == "e":
                Path(folder, "other").write_text("mine")
                Path(folder, "other").replace(path)
            for spare in Path(folder).glob(".*") if then == "x" else ():
                spare.unlink()
            if then != "n":
                file.save({"last": text})
                saved = json.loads(path.read_text())
                assert sorted(saved["cases"], key=str) == sorted(latest.values(), key=str)
                assert saved["last"] == text
        file.close()
        assert not list(Path(folder).glob(".*"))


@pytest.mark.skipif(not psutil.LINUX, reason="it counts the bytes that are written")
def test_writes_grow_with_the_results_even_where_each_case_is_saved_twice(tmp_path):
    before = psutil.Process().io_counters().write_chars
    writer = RunWriter(tmp_path, Provenance())
    for number in [*range(150), *range(150)]:
        writer.add(result(str(number)))
    writer.finish(writer.record(True))
    assert len(ids(writer.path)) == 150
    assert psutil.Process().io_counters().write_chars - before < 12 * writer.path.stat().st_size


@pytest.mark.parametrize("kind", ["comparison", "history", "bisection"])
def test_every_released_comparison_history_and_bisection_opens_whole(kind):
    samples = list(SAMPLES.glob(f"{kind}-format-*.json"))
    assert samples
    for sample in samples:
        document = read_any(sample, pytest.fail)
        assert type(document).__name__.lower() == kind
        assert document.model_dump(exclude_unset=True) == json.loads(sample.read_text())


def test_a_file_says_its_kind_even_while_it_has_no_cases(tmp_path):
    writer = RunWriter(tmp_path / "results", Provenance())
    ComparisonWriter(tmp_path / "comparison.json", Comparison(cases=[]))
    for path, kind in ((writer.path, "run"), (tmp_path / "comparison.json", "comparison")):
        assert json.loads(path.read_text())["kind"] == type(read_any(path)).__name__.lower() == kind
