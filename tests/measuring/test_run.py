import json
import subprocess
import sys

import pytest
from support.project import QUICK

BENCH = """
import itertools, subprocess, sys, time

def nap(seconds=0.002):
    return lambda: time.sleep(seconds)

def staged():
    time.sleep(0.2)
    held = [bytearray(b"x") * 100_000_000]
    count = itertools.count()
    def call():
        number = next(count)
        if number == 0:
            time.sleep(0.3)
        if number < 2:
            held.append(bytearray(b"x") * 100_000_000)
    return call

def spawner():
    count = itertools.count()
    code = "import time; a = bytearray(b'x') * 150_000_000; time.sleep(1.5)"
    def call():
        if next(count) == 1:
            for child in [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]:
                child.wait()
    return call

def slowing():
    count = itertools.count()
    return lambda: time.sleep(0.004 * next(count))
"""


def test_a_run_is_stored_with_three_launches_and_its_provenance(project):
    project.factories(BENCH, "nap", defaults=QUICK.replace("launches = 1", ""))
    commit = project.commit()
    outcome = project.perfsuite("run")
    assert outcome.code == 0, outcome.output
    (stored,) = project.stored_runs()
    assert json.loads(stored.read_text()) == outcome.document
    assert (outcome.document["commit"], outcome.document["dirty"]) == (commit, False)
    assert outcome.document["machine"]["cores"] >= 1
    metrics = outcome.only["metrics"]
    assert {len(metric["samples"]) for metric in metrics.values()} == {3}
    assert metrics["latency"]["summary"]["min"] >= 0.002
    assert metrics["throughput"]["summary"]["max"] <= 500
    assert metrics["peak_rss"]["summary"]["max"] < 60e6
    assert outcome.only["versions"]["python"] == sys.version.split()[0]
    assert project.git("status", "--porcelain") == ""

    project.write("bench.py", BENCH + "# edited")
    assert project.perfsuite("run").document["dirty"]


def test_load_and_first_calls_are_told_apart(project):
    project.factories(BENCH, "staged")
    figures = {
        k: m["summary"]["median"] for k, m in project.perfsuite("run").only["metrics"].items()
    }
    assert figures["load_time"] > 0.2
    assert figures["first_call"] > 0.3 > 100 * figures["latency"]
    peaks = [figures[name] for name in ("peak_rss_load", "peak_rss_first_call", "peak_rss")]
    assert [int(peak // 1e8) for peak in peaks] == [1, 2, 3]


def test_memory_counts_children_that_end_within_a_call(project):
    project.factories(BENCH, "spawner")
    assert 300e6 < project.perfsuite("run").only["metrics"]["peak_rss"]["samples"][0][0] < 400e6


def test_drifting_latency_is_reported(project):
    project.factories(BENCH, "slowing", block="min_samples = 24")
    assert "slowing-plain: latency keeps drifting" in project.perfsuite("run").output


def test_a_broken_budget_outranks_an_error(project):
    project.factories(BENCH, "nap", "absent", block='budget = { latency = "1 ms" }')
    outcome = project.perfsuite("run")
    assert outcome.code == 1
    assert [case["status"] for case in outcome.cases.values()] == ["failed", "error"]
    assert "over its budget of 1.000 ms" in outcome.cases["nap-plain"]["reason"]
    assert "has no function 'absent'" in outcome.output


def test_an_empty_selection_is_not_a_pass(project):
    project.factories(BENCH, "nap")
    outcome = project.perfsuite("run", "-k", "nothing")
    assert (outcome.code, outcome.cases) == (3, {})


def test_usage_errors_exit_2_and_run_nothing(project):
    assert "there is no perfsuite.toml" in project.perfsuite("run").output
    project.factories(BENCH, "nap")
    unwritable = project.finish(project.start("perfsuite", "run", "--json", "bench.py/out.json"))
    assert (unwritable.code, "cannot write" in unwritable.output) == (2, True)
    project.factories(BENCH, "nap", block="threshold = 2")
    invalid = project.perfsuite("run")
    assert (invalid.code, "ambiguous" in invalid.output) == (2, True)
    assert project.stored_runs() == []


@pytest.mark.parametrize("command", ["list", "run"])
def test_the_parent_imports_no_engine(project, command):
    project.factories(BENCH, "nap")
    with (project.root / "perfsuite.toml").open("a") as matrix:
        matrix.write('[engines.t]\nkind = "torch"\n[engines.o]\nkind = "onnxruntime"\n')
        matrix.write('[workloads.r]\nkind = "transformers"\nmodel = "a/b"\n')
    code = (
        f"import sys, perfsuite.cli; assert perfsuite.cli.main([{command!r}]) == 0;"
        "print({'torch', 'onnxruntime', 'transformers', 'numpy'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=project.root, text=True)
    assert output.endswith("set()\n")


def test_list_and_doctor(project):
    project.factories(BENCH, "nap", "absent", block='tags = "quick"')
    listed = project.perfsuite("list", "-k", "not absent")
    assert (listed.only["id"], listed.only["tags"]) == ("nap-plain", ["quick"])
    doctor = project.perfsuite("doctor")
    assert doctor.code == 3
    assert [case["status"] for case in doctor.cases.values()] == ["ok", "error"]
    assert doctor.document["noise"]["spread"] > 0
