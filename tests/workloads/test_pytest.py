"""A project's own tests as cases."""

import pytest
from support.project import GATE, PLAIN_ENGINE

pytestmark = pytest.mark.engines
APP = """
import time

def embed(text):
    time.sleep(0.01)
    return len(text)
"""
SPEED = """
import app, pytest

@pytest.mark.parametrize("text", ["a", "b c"])
def test_embed(benchmark, text):
    assert benchmark(app.embed, text) == len(text)
"""
FORMS = """
import contextlib, logging, threading, time, unittest, warnings, pytest

local = threading.local()

def note(what):
    with open("events.log", "a") as log:
        print(what, file=log)

@pytest.fixture(scope="module")
def model():
    note("loaded")
    yield
    note("unloaded")

@pytest.fixture
def batch(model, tmp_path):
    time.sleep(0.03)
    return [1]

def test_body(batch, caplog):
    logging.getLogger().warning("seen")
    assert (batch.pop(), caplog.messages) == (1, ["seen"])

class TestInAClass:
    def test_instance_is_new(self):
        assert not vars(self)
        self.used = True

@contextlib.contextmanager
def mode():
    local.is_on = True
    yield
    local.is_on = False

def test_context_stays_open(benchmark):
    logging.getLogger('app').addHandler(logging.NullHandler())
    def call():
        warnings.warn("old" * 2000, DeprecationWarning)
        logging.getLogger("app").error("seen", extra={"big": bytearray(5000)})
        assert local.is_on and threading.current_thread() is threading.main_thread()
    time.sleep(0.03)
    with mode():
        benchmark(call)
    benchmark.extra_info["n"] = benchmark.stats["mean"] + benchmark.stats.stats.min

def test_pedantic(benchmark):
    def setup():
        time.sleep(0.03)
        return ([5],), {}
    assert benchmark.pedantic(list.pop, setup=setup, rounds=3) == 5

class Old(unittest.TestCase):
    def test_unittest(self):
        self.assertTrue(True)
"""
FAILURES = """
import pytest, unittest

def test_after(benchmark):
    assert benchmark(int, "1") == 2

def test_body():
    assert 1 == 2

def test_unused(benchmark):
    pass

def test_fixture(absent):
    pass

@pytest.mark.skip(reason="no model")
def test_skipped(benchmark):
    benchmark(int)

class Old(unittest.TestCase):
    def test_unittest(self):
        self.fail("words")
"""


def suite(project, tests=SPEED, keys='select = "tests"'):
    project.write("app.py", APP)
    project.write("tests/test_speed.py", tests)
    project.matrix(
        f'{PLAIN_ENGINE}[workloads.suite]\nkind = "pytest"\n{keys}\n'
        '[[matrix]]\nworkload = "suite"\nengine = "plain"\n',
        defaults=GATE,
    )


def by_test(outcome):
    assert outcome.document, outcome.output
    return {key.rpartition(".")[2]: case for key, case in outcome.cases.items()}


def test_what_is_timed_is_the_call_or_the_body_and_never_a_fixture(project):
    suite(project, FORMS)
    project.edit("perfsuite.toml", '["latency"]', '["memory_growth"]')
    project.write("pytest.ini", "[pytest]\naddopts = -n 2 --strict-markers --junitxml=report.xml")
    outcome = project.perfsuite("run")
    assert outcome.code == 0, outcome.output
    assert len(outcome.cases) == 5
    for case in outcome.cases.values():
        assert case["metrics"]["latency"]["summary"]["median"] < 0.01
        assert "the call changes" not in str(case["notes"])
    kept = by_test(outcome)["test_context_stays_open"]["metrics"]["memory_growth"]
    assert kept["summary"]["max"] < 1000
    assert (project.root / "events.log").read_text().split() == ["loaded", "unloaded"]
    left = {each.name for each in project.root.rglob("*")}
    assert not left & {"report.xml", ".pytest_cache", "__pycache__"}


def test_a_test_that_does_not_pass_is_not_measured(project):
    suite(project, FAILURES)
    cases = by_test(project.perfsuite("run"))
    assert not any(case["metrics"] for case in cases.values())
    assert {name: case["status"] for name, case in cases.items() if case["status"] != "error"} == {
        "test_skipped": "skipped"
    }
    words = {
        "test_after": 'assert benchmark(int, "1") == 2',
        "test_body": "assert 1 == 2",
        "test_unused": "never calls it",
        "test_fixture": "fixture 'absent' not found",
        "test_skipped": "no model",
        "test_unittest": "words",
    }
    assert all(words[name] in case["reason"] for name, case in cases.items()), cases


@pytest.mark.parametrize(
    ("tests", "words"),
    [
        ("import absent", "No module named 'absent'"),
        ("", "selects no tests"),
        ("def test_slow(): pass", "-m or -k leaves them out"),
    ],
)
def test_a_suite_that_cannot_be_listed_is_an_error(project, tests, words):
    suite(project, tests)
    project.write("pytest.ini", "[pytest]\naddopts = -k 'not test_slow'")
    outcome = project.perfsuite("run")
    assert (outcome.code, words in outcome.only["reason"]) == (3, True)


def test_both_sides_get_heads_tests_and_their_own_code(project):
    suite(project, SPEED + "def test_old(benchmark): benchmark(app.embed, '')", 'select = "."')
    project.commit()
    project.edit("app.py", "0.01", "0.04")
    project.append("app.py", "def later(): pass")
    project.write("tests/texts.py", "TEXT = 'abc'")
    project.write("tests/conftest.py", "import pytest, texts\nword = pytest.fixture(lambda: 'ab')")
    project.write(
        "tests/test_speed.py",
        SPEED.replace('"a", ', "")
        + "def test_new(benchmark): benchmark(app.embed, __import__('conftest').texts.TEXT)\n"
        + "def test_later(benchmark): benchmark(app.later)",
    )
    verdicts = {k: v["verdict"] for k, v in by_test(project.perfsuite("compare", "main")).items()}
    assert verdicts == {
        "test_embed-b_c": "regressed",
        "test_new": "regressed",
        "test_later": "added",
        "test_embed-a": "removed",
        "test_old": "removed",
    }


def test_an_old_test_that_fails_on_the_base_is_an_error(project):
    suite(project)
    project.edit("app.py", "len(text)", "0")
    project.commit()
    project.write("app.py", APP)
    outcome = project.perfsuite("compare", "main", "-k", "b_c")
    assert (outcome.code, outcome.only["verdict"]) == (3, "error")


def test_pytest_compares_a_projects_own_tests_with_no_matrix(project):
    more = """
@pytest.mark.perf
def test_marked(request):
    assert app.embed(request.config.getoption("word"))

def test_ordinary():
    open("ordinary.log", "a").write("ran")
"""
    project.write("app.py", APP.replace("0.01", "0.05"))
    project.write("test_speed.py", SPEED + more)
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--word')")
    project.commit()
    project.edit("app.py", "0.05", "0.2")
    outcome = project.pytest("--perf-compare", "main", "--word", "x", "-k", "not embed", "-q")
    assert (outcome.code, outcome.only["verdict"]) == (1, "regressed"), outcome.output
    assert "FAILED test_speed.py::test_marked" in outcome.output
    assert "[[accept]]" not in outcome.output
    assert (project.root / "ordinary.log").read_text() == "ran"


def test_without_our_options_a_projects_tests_run_as_before(project):
    code = "def test_it():\n    pass\nopen('imports.log', 'a').write('x')"
    project.write("tests/test_speed.py", code)
    project.command("init")
    suite(project, code)
    outcome = project.finish(project.start("pytest", "-q"))
    assert (outcome.code, "1 passed" in outcome.output) == (0, True), outcome.output
    assert (project.root / "imports.log").read_text() == "x"
    assert list(by_test(project.pytest("-m", "perf"))) == ["test_it"]
