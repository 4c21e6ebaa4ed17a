import json
import os
from pathlib import Path

import pytest

from perfsuite.errors import ResultsError
from perfsuite.results import store
from perfsuite.results.read import journal_of, read_any, read_run
from perfsuite.results.records import CaseResult, Metric, Provenance
from perfsuite.results.store import RunWriter, recover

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
    metrics = {"latency": Metric.of("s", [[1, 2]])}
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
    writer.finish(complete=True)
    assert read_run(writer.path, pytest.fail).complete
    assert list(writer.path.parent.iterdir()) == [writer.path]


def test_a_long_killed_run_is_recovered_from_its_journal(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_ALWAYS_REWRITE_BYTES", 0)
    writer = RunWriter(tmp_path, Provenance())
    names = [str(number) for number in range(33)]
    for name in names:
        writer.add(result(name))
    assert len(json.loads(writer.path.read_text())["cases"]) < 33
    recover(tmp_path, pytest.fail)
    assert journal_of(writer.path).exists(), "a live run must be left alone"

    os.close(writer._claim)  # as its death would
    (journal_of(writer.path) / "000034.json").write_text('{"id": "cut')
    warnings = []
    recover(tmp_path, warnings.append)
    assert ids(writer.path) == names
    assert not journal_of(writer.path).exists()
    assert len(warnings) == 1
    assert "000034.json is truncated" in warnings[0]


@pytest.mark.parametrize("kind", ["comparison", "history"])
def test_every_released_comparison_and_history_opens_whole(kind):
    samples = list(SAMPLES.glob(f"{kind}-format-*.json"))
    assert samples
    for sample in samples:
        document = read_any(sample, pytest.fail)
        assert type(document).__name__.lower() == kind
        assert document.model_dump(exclude_unset=True) == json.loads(sample.read_text())
