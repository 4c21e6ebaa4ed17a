"""A plug-in's metric, through everything that handles the built-in ones."""

import csv
import json
import os
import shutil

import pytest
from support import plugins
from support.project import GATE, PERF_TEST, naps, pasted

from perfsuite.errors import CaseError
from perfsuite.sdk import Metric
from perfsuite.sdk.metric import checked_figures

HITS = 'Metric("hits", "hits", better="higher"), Metric("misses", "", better="lower", floor=1)'
PROBE = """
class Twice(Probe):
    metrics = (Metric("value", "points", better="lower", gate="request"),)
    def figures(self, call):
        return {"value": [call(), call()]}
"""
DEFAULTS = GATE.replace('gate = ["latency"]\n', "")


@pytest.fixture
def counted(project, monkeypatch):
    """An engine whose figures are in a file of each side, and a probe."""
    code = plugins.engine(metrics=HITS, figures="eval((self.context.root / 'counts').read_text())")
    env = plugins.install(project, code + PROBE, engines={"mine": "Mine"}, probes={"p": "Twice"})
    monkeypatch.setenv("PYTHONPATH", env["PYTHONPATH"])

    def write(hits=100, misses=0, block=""):
        naps(project, a="return nap(0.01, 7)", block=block, defaults=DEFAULTS)
        project.edit("perfsuite.toml", 'plain]\nkind = "python"', 'plain]\nkind = "mine"')
        project.write("counts", repr({"hits": hits, "misses": misses}))

    write()
    project.commit()
    return write


def test_it_is_stored_budgeted_and_reported(project, counted):
    counted(block='budget = { hits = "200 hits", misses = 0, value_max = 7 }')
    outcome = project.perfsuite("run")
    assert (outcome.code, outcome.only["reason"]) == (
        1,
        "hits is 100.0 hits, under its budget of 200.0 hits",
    )
    hits, value = (outcome.only["metrics"][name] for name in ("hits", "value"))
    assert (hits["samples"], hits["better"], hits["gate"]) == ([[100]], "higher", "default")
    assert (value["samples"], value["gate"]) == ([[7, 7]], "request")
    assert "hits 100 hits, misses 0, value 7.00 points" in outcome.output
    files = ["--csv", "r.csv", "--markdown", "r.md", "--html", "r.html"]
    project.finish(project.start("perfsuite", "report", *files, env={"PYTHONPATH": ""}))
    rows = csv.DictReader((project.root / "r.csv").read_text().splitlines())
    assert {row["metric"]: row["median"] for row in rows}["hits"] == "100.0"
    assert all("hits 100 hits" in (project.root / f).read_text() for f in ("r.md", "r.html"))
    project.write("test_perf.py", PERF_TEST)
    assert project.pytest("--junitxml=j.xml").code == 1
    assert 'name="hits" value="100.0"' in (project.root / "j.xml").read_text()


def test_it_is_gated_in_its_own_direction_from_zero_too_and_can_be_waived(project, counted):
    counted(hits=25, misses=4)
    failed = project.perfsuite("compare", "main", "--gate", "value")
    changes = {k: (v["verdict"], v["ratio"]) for k, v in failed.only["metrics"].items()}
    assert failed.code == 1
    assert changes["hits"] == ("regressed", pytest.approx(0.25))
    assert changes["misses"] == ("regressed", pytest.approx(4))
    assert changes["value"] == ("unchanged", 1)
    project.append("perfsuite.toml", pasted(failed.output))
    waived = project.perfsuite("compare", "main")
    assert (waived.code, waived.only["verdict"]) == (0, "accepted"), waived.output
    assert "value" not in waived.only["metrics"]


@pytest.mark.slow
def test_stored_runs_are_judged_and_followed_without_the_plug_in(project, counted):
    files = []
    for hits in (100, 25):
        counted(hits=hits, block="launches = 3")
        project.perfsuite("run")
        files.append(shutil.copy(project.json, project.root.parent / f"{hits}.json"))
    without = {"PYTHONPATH": ""}
    worse, better = (project.perfsuite("compare", *f, env=without) for f in (files, files[::-1]))
    assert (worse.code, worse.only["metrics"]["hits"]["verdict"]) == (1, "regressed"), worse.output
    assert better.only["metrics"]["hits"]["verdict"] == "improved"
    history = project.perfsuite("history", *[files[0]] * 5, *[files[1]] * 5, env=without)
    steps = [(c["metric"], c["verdict"], c["index"]) for c in history.document["changes"]]
    assert ("hits", "regressed", 5) in steps


def test_asv_tracks_it(project, counted):
    project.finish(project.start("perfsuite", "init"))
    project.commit()
    home = {"HOME": str(project.root.parent), "ASV_PYTHONPATH": os.environ["PYTHONPATH"]}
    outcome = project.finish(project.start("asv", "run", "main^!", env=home))
    assert outcome.code == 0, outcome.output
    folder = project.root / ".asv/results"
    (stored,) = (path for path in folder.glob("*/*.json") if path.name != "machine.json")
    values = {name: row[0] for name, row in json.loads(stored.read_text())["results"].items()}
    assert values["a_plain.track_inverse_hits"] == [0.01]
    assert values["a_plain.track_value"] == [7]
    listed = json.loads((folder / "benchmarks.json").read_text())
    assert listed["a_plain.track_inverse_hits"]["unit"] == "1/hits"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"name": "Hit rate"}, "lower case"),
        ({"name": "outputs"}, "reserved"),
        ({"unit": "ms"}, "give it in 's'"),
        ({"unit": "tokens/s"}, "give it in '1/s'"),
        ({"better": "up"}, '"lower" or "higher"'),
        ({"gate": True}, '"default", "request" or "never"'),
        ({"floor": -1}, "0 or more"),
    ],
)
def test_a_declaration_that_would_mislead_is_refused(arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        Metric(**{"name": "hits", "unit": "", "better": "lower"} | arguments)


@pytest.mark.parametrize(
    ("figures", "complaint"),
    [
        ({}, "gave no figure"),
        ({"hits": 1, "hit": 1}, "Did you mean 'hits'"),
        ({"hits": 0}, "`floor`"),
        *(({"hits": bad}, "numbers of 0 or more") for bad in (-1, float("nan"), "12", [], None)),
    ],
)
def test_figures_that_cannot_be_judged_are_refused(figures, complaint):
    with pytest.raises(CaseError, match=complaint):
        checked_figures(figures, [Metric("hits", "", better="lower")], object())
