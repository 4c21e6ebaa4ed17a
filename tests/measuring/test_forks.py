"""Fork servers, through real processes and a library that is slow to import."""

import sys
from collections import Counter, namedtuple

import pytest
from support.fake_driver import build_driver
from support.project import GATE, QUICK

from perfsuite.host.machine import usable_cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux")

THREE = QUICK.replace("launches = 1", "launches = 3")
LIBRARY = """
import os, time
time.sleep(0.4)
ballast = b"x" * {megabytes} * 2**20
importer, salt, mode = os.getpid(), hash("salt"), os.environ.get("MODE")
{more}
"""
BENCH = """
import os, signal, sys, time

def log(name, library):
    with open("launches.log", "a") as file:
        print(name, os.getpid(), library.importer, library.salt, library.mode, file=file)
    return lambda: time.sleep(0.04)

def one():
    import light
    return log("one", light)

def two():
    import light
    return log("two", light)

def big():
    import light, heavy
    return log("big", heavy)

def tuned():
    os.environ["MODE"] = "fast"
    import light
    return log("tuned", light)

def blocks_a_module():
    sys.modules["colorsys"] = None
    import light
    return lambda: time.sleep(0.002 if light.has_kernels else 0.02)

def sets_an_answer():
    sys.answer = 42
    import light
    return lambda: (time.sleep(0.01), light.answer)

def crashes():
    import light
    return lambda: os.kill(os.getpid(), signal.SIGSEGV)

def kills_its_server():
    import light
    if light.importer != os.getpid():
        os.kill(os.getppid(), signal.SIGKILL)
    return log("kills_its_server", light)
"""


@pytest.fixture
def run(project):
    libraries = project.root.parent / "site-packages"
    libraries.mkdir()

    def run(*names, more="", block=""):
        (libraries / "light.py").write_text(LIBRARY.format(megabytes=30, more=more))
        (libraries / "heavy.py").write_text(LIBRARY.format(megabytes=120, more=""))
        project.write("launches.log", "")
        project.factories(BENCH, *names, block=block, defaults=THREE)
        outcome = project.perfsuite("run", env={"PYTHONPATH": str(libraries)})
        lines = (project.root / "launches.log").read_text().splitlines()
        return {case["workload"]: case for case in outcome.cases.values()}, [*map(str.split, lines)]

    return run


def figure(case, metric, launch):
    return case["metrics"][metric]["samples"][launch][0]


def test_cases_share_servers_and_each_launch_has_its_own_process_and_hash_seed(run):
    cases, launches = run("one", "two")
    assert [case["details"]["forked"] for case in cases.values()] == [[False, True, True]] * 2
    assert len({pid for _, pid, *_ in launches}) == 6
    assert len({importer for _, _, importer, *_ in launches}) == 4
    assert max(Counter((name, salt) for name, _, _, salt, _ in launches).values()) == 1


def test_memory_and_load_time_are_a_plain_starts_and_hold_no_other_cases_imports(run):
    cases, _ = run("big", "one")
    plain, _ = run("big", "one", block="fork = false")
    assert plain["one"]["details"]["forked"] == [False] * 3
    for name, imports in (("one", 0.4), ("big", 0.8)):
        assert cases[name]["details"]["forked"][2]
        assert figure(cases[name], "load_time", 2) >= imports
        assert figure(cases[name], "startup", 2) >= imports
        for metric in ("peak_rss", "peak_rss_load", "call_memory"):
            forked, started = (figure(each[name], metric, 2) for each in (cases, plain))
            assert forked == pytest.approx(started, abs=4 * 2**20)


def test_a_variable_that_is_set_before_an_import_still_reaches_it(run):
    _, launches = run("one", "tuned")
    assert {(name, mode) for name, *_, mode in launches} == {("one", "None"), ("tuned", "fast")}


@pytest.mark.parametrize(
    ("more", "why"),
    [
        ("import threading; threading.Timer(600, print).start()", "start threads"),
        ("import socket; pair = socket.socketpair()", "open socket"),
        ("import subprocess; child = subprocess.Popen(['sleep', '600'])", "start a process"),
        ("import mmap; shared = mmap.mmap(-1, 4096)", "map memory"),
    ],
)
def test_imports_that_a_fork_cannot_share_are_done_plainly_with_a_note(run, more, why):
    cases, launches = run("one", more=more)
    assert all(pid == importer for _, pid, importer, *_ in launches)
    assert any(f"its imports {why}" in note for note in cases["one"]["notes"])


@pytest.mark.parametrize("starts", [False, True])
def test_a_gpus_driver_may_be_loaded_before_a_fork_but_not_started(run, tmp_path, starts):
    more = f"import ctypes; driver = ctypes.CDLL({build_driver(tmp_path)!r})"
    cases, _ = run("one", more=more + "; driver.launch(0, 0)" * starts)
    assert cases["one"]["details"]["forked"][2] != starts
    assert any("start the GPU's driver" in note for note in cases["one"]["notes"]) == starts


def test_forks_that_lose_what_came_before_an_import_are_dropped(run):
    more = (
        "import sys; answer = vars(sys).get('answer'); has_kernels = sys.modules.get('colorsys', 1)"
    )
    cases, _ = run("blocks_a_module", "sets_an_answer", more=more)
    for case, why in zip(cases.values(), ("a call took", "the outputs"), strict=True):
        assert case["details"]["forked"] == [False] * 3
        assert f"forks were dropped, with their samples, as {why}" in " ".join(case["notes"])
    assert cases["blocks_a_module"]["metrics"]["latency"]["summary"]["min"] >= 0.02


def test_a_crash_costs_one_case(run):
    cases, _ = run("one", "crashes", "kills_its_server", "two")
    assert "SIGSEGV" in cases["crashes"]["reason"]
    assert cases["one"]["status"] == cases["two"]["status"] == "ok"


def test_a_load_that_is_judged_is_never_forked(run):
    cases, _ = run("one", block='budget = { load_time = "1min" }')
    assert cases["one"]["details"]["forked"] == [False] * 3


def test_a_library_that_a_factory_imports_is_seeded_whether_or_not_it_is_forked(project):
    code = """
        def drawn():
            import numpy
            with open("draws.log", "a") as file:
                print(numpy.random.rand(), file=file)
            return lambda: 1
    """
    project.factories(code, "drawn", defaults=THREE)
    assert project.perfsuite("run").code == 0
    assert len(set((project.root / "draws.log").read_text().split())) == 1


Launched = namedtuple("Launched", "side pid importer salt address table file")
SIDES = """
import ctypes, os, time
import light, own

def make():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    seen = [own.SIDE, os.getpid(), light.importer, light.salt, libc.malloc(100_000), light.table]
    with open(os.environ["LOG"], "a") as file:
        print(*seen, open("side.txt").read(), file=file)
    return lambda: time.sleep(own.SECONDS)
"""


@pytest.fixture
def compare(project):
    """Compare a HEAD that is three times slower. Give each side's launches after the plain one."""

    def compare(*flags, more="table = 0", **variables):
        library = project.write("../site-packages/light.py", LIBRARY.format(megabytes=1, more=more))
        project.factories(SIDES, "make", defaults=GATE)
        for side, seconds in (("base", 0.02), ("head", 0.06)):
            project.write("own.py", f"SIDE, SECONDS = {side!r}, {seconds}")
            project.write("side.txt", side)
            project.commit()
        log = project.root.parent / "log"
        variables = {"PYTHONPATH": str(library.parent), "LOG": str(log), **variables}
        outcome = project.perfsuite("compare", "HEAD^", *flags, env=variables)
        assert outcome.only["verdict"] == "regressed"
        lines = [Launched(*line.split()) for line in log.read_text().splitlines()]
        assert all(each.side == each.file for each in lines)
        forked = [each for each in lines if each.pid != each.importer]
        sides = [[each for each in forked if each.side == side] for side in ("base", "head")]
        assert len(sides[0]) == len(sides[1]) > 1
        return sides

    return compare


def test_both_sides_fork_from_one_server_with_a_new_layout_in_each_trial(compare):
    base, head = compare("--false-alarm-rate", "0.1%")
    assert [each.importer for each in base] == [each.importer for each in head]
    assert len(base) > len({each.salt for each in base}) > 1
    assert len({each.address for each in base}) == len(base)


def test_sides_with_other_variables_get_new_servers_of_their_own_in_each_trial(compare):
    base, head = compare("--head-env", "MODE=fast")
    assert len({each.importer for each in base + head}) == len(base + head)


def test_a_file_that_a_library_reads_as_it_is_imported_is_each_sides_own(compare):
    more = "table = os.path.exists('side.txt') and open('side.txt').read()"
    base, head = compare(more=more)
    assert all(each.table == each.side for each in base + head)


def test_a_variable_with_a_relative_path_leads_to_each_sides_own_file(compare, project):
    project.write("data/table.txt", "found")
    more = "table = os.path.exists(mode) and open(mode).read()"
    base, head = compare(more=more, MODE="data/table.txt")
    assert {each.table for each in base + head} == {"found"}


def test_a_library_that_records_who_imported_it_is_still_shared(compare):
    base, head = compare(more="import traceback; table = len(traceback.extract_stack())")
    assert [each.importer for each in base] == [each.importer for each in head]


@pytest.mark.skipif(usable_cores() < 2, reason="it needs a spare core")
def test_the_next_server_does_its_imports_beside_the_first(compare):
    base, _ = compare("--false-alarm-rate", "0.1%", more="table = time.time()")
    first, second, *_ = sorted({float(each.table) for each in base})
    assert second - first < 0.4  # which one import takes
