"""`--explain` for memory, start-up, tails and other processes, and its proof."""

import sys

import pytest
from support.project import GATE, QUICK

APP = """
import ctypes, time
import numpy as np
kept = {{}}

def features():
    return np.ones(20_000)

def step():
    found = features()
    {call}
    time.sleep(0.002)
    return 1

def a():
    {load}
    return step
"""


def explained(project, gate, threshold="50%", **edits):
    def version(call="pass", load="pass"):
        project.write("app.py", APP.format(call=call, load=load))

    defaults = f'{QUICK}threshold = "{threshold}"\ngate = ["{gate}"]\n'
    project.factories("from app import a", "a", defaults=defaults)
    version()
    project.commit()
    version(**edits)
    outcome = project.perfsuite("compare", "main", "--explain")
    assert outcome.code == 1, outcome.output
    assert outcome.only["causes"], outcome.output
    return outcome, outcome.only["causes"][0]


@pytest.mark.slow
def test_a_leak_is_put_on_the_line_that_keeps_and_not_the_one_that_allocates(project):
    outcome, first = explained(project, "memory_growth", call="kept[len(kept)] = found")
    assert (first["file"], first["line"]) == ("app.py", 11)
    assert first["delta"] == pytest.approx(160_000, rel=0.2)
    assert "Where the memory of a-plain went" in outcome.output


@pytest.mark.slow
def test_a_leak_that_bypasses_the_profilers_hooks_is_found_by_its_pages(project):
    load = "global libc; libc = ctypes.CDLL(None); libc.malloc.restype = ctypes.c_void_p"
    call = "ctypes.memset(libc.malloc(100_000), 1, 100_000)"
    assert explained(project, "memory_growth", load=load, call=call)[1]["line"] == 11


@pytest.mark.slow
def test_a_higher_peak_is_put_on_its_native_allocation(project):
    _, first = explained(project, "peak_rss", load="kept[0] = np.ones(20_000_000)")
    assert (first["line"], first["op"]) == (16, "numpy.ones")
    assert first["delta"] == pytest.approx(160e6, rel=0.1)


@pytest.mark.slow
def test_a_slow_import_is_named_with_the_line_that_asks_for_it(project, packages):
    packages.publish("sluggish", "1.0", "import time; time.sleep(1.5)", installed=True)
    outcome, first = explained(project, "startup", load="import sluggish")
    assert (first["name"], first["file"], first["line"]) == ("import sluggish", "app.py", 16)
    assert "Where the start-up of a-plain went" in outcome.output


@pytest.mark.slow
def test_a_tail_is_explained_by_its_slow_calls(project):
    call = "kept[0] = kept.get(0, 0) + 1; kept[0] % 12 or time.sleep(0.03)"
    _, first = explained(project, "latency_p95", call=call)
    assert (first["metric"], first["line"], first["op"]) == ("latency_p95", 11, "time.sleep")


@pytest.mark.slow
def test_it_looks_inside_a_python_command(project):
    code = "import time\ndef read():\n    time.sleep(0.03)\ndef parse():\n    time.sleep({})\n"
    project.write("tool.py", code.format(0.001) + "read(), parse()")
    project.commit()
    project.write("tool.py", code.format(0.3) + "read(), parse()")
    flags = ["--explain", "--threshold", "50%", "--json", project.json]
    outcome = project.command("compare", "main", *flags, "--", sys.executable, "tool.py")
    first = outcome.only["causes"][0]
    assert (first["name"], first["line"]) == ("tool.parse", 5), outcome.output
    assert any(each["path"][-1] == "tool.parse" for each in outcome.only["explanation"]["flame"])


@pytest.mark.slow
def test_of_several_changed_files_the_one_that_carries_it_is_proven(project):
    names = ["one", "two", "three", "four"]
    seconds = " + ".join(f"{name}.COST" for name in names)
    code = f"import time, {', '.join(names)}\ndef a(): return lambda: time.sleep({seconds})"
    project.factories(code, "a", defaults=GATE)
    for name in names:
        project.write(f"{name}.py", "COST = 0.001")
    project.commit()
    for name in names:
        project.write(f"{name}.py", "COST = 0.02" if name == "three" else "COST = 1 / 1000")
    outcome = project.perfsuite("compare", "main", "--explain")
    facts = outcome.only["explanation"]
    assert (facts["suspects"], facts["proof"]["changes"]) == (["the file three.py"], 4)
    assert "Proven cause: the file three.py" in outcome.output
    assert (project.root / "three.py").read_text() == "COST = 0.02"


@pytest.mark.slow
def test_of_several_packages_the_slow_one_is_followed_to_its_first_slow_release(project, packages):
    def lock(version):
        project.write("requirements.txt", "".join(f"{name}=={version}\n" for name in "pqr"))

    for name in "pqr":
        for number in range(1, 6):
            cost = 0.02 if name == "q" and number >= 3 else 0.001
            packages.publish(name, f"{number}.0", f"COST = {cost}", installed=number == 5)
    code = "import time, p, q, r\ndef a(): return lambda: time.sleep(p.COST + q.COST + r.COST)"
    project.factories(code, "a", defaults=GATE)
    lock("1.0")
    project.commit()
    lock("5.0")
    outcome = project.perfsuite("compare", "main", "--explain")
    suspect = "the package q, 1.0 -> 5.0; its first slow release is 3.0"
    assert outcome.only["explanation"]["suspects"] == [suspect], outcome.output
