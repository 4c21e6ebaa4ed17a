"""`--skip-untouched` must never skip a case that changed."""

import sys

import pytest
from support.project import GATE, PERF_TEST, PLAIN_ENGINE, verdicts

from perfsuite.comparing.mentions import Sources

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs inotify")

HIDDEN = "bytes.fromhex({!r})".format  # a name that no reading of the source can see
MODULES = {
    "alone": "",
    "imports": "import helper",
    "imports_late": "def late():\n    import middle",
    "reads": f"open({HIDDEN(b'table.bin'.hex())}).close()",
    "reads_natively": f"import ctypes; ctypes.CDLL(None).open({HIDDEN(b'table.bin'.hex())}, 0)",
    "reads_late": "def late(name):\n    open(f'{name}.bin')",
    "lists": f"import os; os.listdir({HIDDEN(b'notes'.hex())})",
    "starts": "import subprocess; subprocess.run(['true'])",
    "redefined": "",
}


def build(project, names, *, defaults=GATE):
    tables = ""
    for name in names:
        project.write(f"{name}.py", f"{MODULES[name]}\ndef make(n=1):\n    return lambda: 1\n")
        tables += f'[workloads.{name}]\nkind = "python"\nfactory = "{name}:make"\nitems = 1\n'
    block = f'[[matrix]]\nworkload = {list(names)}\nengine = "plain"\n'
    project.matrix(PLAIN_ENGINE + tables + block, defaults=defaults)
    project.write("middle.py", "import helper")
    for name in ("helper.py", "table.bin", "notes/a.md"):
        project.write(name, "1")
    project.commit()


def skipped(project, *flags):
    outcome = project.perfsuite(
        "compare", "main", "--skip-untouched", "--time-budget", "1ms", *flags
    )
    return {name for name, verdict in verdicts(outcome).items() if verdict == "untouched"}, outcome


def test_only_what_no_change_can_reach_is_skipped(project):
    build(project, MODULES)
    for name in ("helper.py", "table.bin", "notes/b.md"):
        project.write(name, "2")
    project.edit("perfsuite.toml", '"redefined:make"\nitems = 1', '"redefined:make"\nitems = 2')
    names, outcome = skipped(project)
    assert names == {"alone"}
    assert "reads_natively-plain is measured, as it opens or looks for table.bin" in outcome.output


def test_a_change_to_docs_times_nothing_and_counts_as_compared(project):
    build(project, ["imports", "reads", "reads_late"])
    project.write("notes/a.md", "more")
    names, outcome = skipped(project, "--strict", "--html", "../report.html")
    assert (len(names), outcome.code) == (3, 0)
    assert "warning" not in outcome.output


COUNTS_LOADS = "import os; open(os.environ['LOADS'], 'a').write('x')"


@pytest.fixture
def loads(project, monkeypatch):
    """Count the loads since it was last called. They are noted in the cache, which no trail has."""
    log = project.root.parent / "cache" / "loads"
    monkeypatch.setenv("LOADS", str(log))

    def count():
        text = log.read_text() if log.exists() else ""
        log.unlink(missing_ok=True)
        return len(text)

    return count


def test_one_side_is_run_once_for_as_long_as_what_it_reached_stays(project, loads, monkeypatch):
    build(project, ["reads_natively"])
    project.append("reads_natively.py", COUNTS_LOADS)
    project.commit()
    for number, expected in enumerate([1, 0, 0]):
        project.write("notes/a.md", f"edit {number}")
        project.write(f"notes/test_{number}.py", "")
        monkeypatch.setenv("GITHUB_RUN_ID", str(number))
        assert (skipped(project)[0], loads()) == ({"reads_natively"}, expected)
        project.commit()
    monkeypatch.setenv("ANOTHER", "1")
    assert (skipped(project)[0], loads()) == ({"reads_natively"}, 1)
    project.write("table.bin", "2")  # It had not changed when the trail was made.
    assert "as it opens or looks for table.bin" in skipped(project)[1].output


@pytest.mark.parametrize("pointer", ["pointer.txt", "ignored/pointer.txt", "../pointer.txt"])
def test_a_trail_is_forgotten_when_a_file_on_it_leads_elsewhere(project, pointer):
    path = project.root / pointer if pointer.startswith("..") else pointer
    project.write(".gitignore", "ignored/")
    project.write(pointer, "helper.py")
    build(project, ["alone"])
    project.append("alone.py", f"open(open({str(path)!r}).read()).close()")
    project.commit()
    project.write("table.bin", "2")
    assert skipped(project)[0] == {"alone"}
    project.write(pointer, "table.bin")
    project.commit()
    project.write("table.bin", "3")
    assert skipped(project)[0] == set()


def test_a_new_module_is_touched_only_if_something_finds_it(project):
    build(project, ["alone", "imports"])
    name = f"{HIDDEN(b'optional'.hex())}.decode()"
    project.append("imports.py", f"import pydoc; pydoc.safeimport({name})")
    project.commit()
    project.write("unused.py", "")
    assert skipped(project)[0] == {"alone", "imports"}
    project.write("optional.py", "")
    assert skipped(project)[0] == {"alone"}


def test_a_file_that_only_the_last_sample_opens_is_seen(project):
    samples = ["helper.py"] * 30 + ["table.bin"]
    project.write("names.jsonl", "".join(f'"{name}"\n' for name in samples))
    build(project, ["alone"])
    project.write("alone.py", "def make():\n    return lambda name: open(name).close()")
    project.edit("perfsuite.toml", "items = 1", 'dataset = "names.jsonl"')
    project.commit()
    project.write("middle.py", "")
    assert skipped(project)[0] == {"alone"}
    project.write("table.bin", "2")
    assert "as it opens or looks for table.bin" in skipped(project)[1].output


def test_what_a_fork_server_has_opened_counts_for_every_case_that_it_serves(project, monkeypatch):
    library = f"import time; time.sleep(0.4)\n{MODULES['reads_natively']}"
    folder = project.write("../site-packages/library.py", library).parent
    monkeypatch.setenv("PYTHONPATH", str(folder))
    names = ["alone", "imports", "redefined"]
    build(project, names)
    for name in names:
        project.append(f"{name}.py", "import library")
    project.commit()
    project.write("notes/a.md", "more")
    assert skipped(project)[0] == set(names)
    project.write("table.bin", "2")
    assert skipped(project)[0] == set()


def test_pytest_skips_an_untouched_case_and_passes(project):
    project.write("test_speed.py", PERF_TEST)
    build(project, ["alone"])
    project.write("notes/a.md", "more")
    outcome = project.pytest("-m", "perf", "--perf-compare=main", "--perf-skip-untouched")
    assert (outcome.code, outcome.only["verdict"]) == (0, "untouched")
    assert "1 skipped" in outcome.output


@pytest.mark.parametrize("flags", [("--build", "true"), ("--head-env", "A=1")])
def test_a_build_or_another_environment_is_measured(project, flags):
    build(project, ["alone"])
    assert skipped(project, *flags)[0] == set()


def test_a_tighter_budget_and_a_case_that_fails_are_not_passed_over(project):
    build(project, ["alone"])
    project.append("perfsuite.toml", 'budget = { peak_rss = "1MiB" }')
    assert skipped(project)[1].code == 1
    project.write("alone.py", "raise OSError")
    project.commit()
    assert skipped(project)[1].code == 3


@pytest.mark.parametrize(
    ("source", "file", "expected"),
    [
        ("open('a.txt')", "b.txt", False),
        ("open('data/a.txt')", "data/a.txt", True),
        ("Path('data') / name", "data/a.txt", True),
        ("open(f'data/{name}')", "data/a", True),
        ("open('%s.txt' % name)", "b.txt", True),
        ("open(name + '.txt')", "b.txt", True),
        ("print(f'{name}')", "b.txt", False),
        ("from . import other", "pkg/other.py", True),
        ("import pkg.deep", "pkg/__init__.py", True),
        ("import json", "other.py", False),
        ("importlib.import_module(name)", "other.py", True),
        ("importlib.import_module(name)", "README.md", False),
        ("def (", "README.md", True),
    ],
)
def test_what_source_may_use(tmp_path, source, file, expected):
    (tmp_path / "bench.py").write_text(source)
    assert Sources(tmp_path, ["bench.py"]).mentions(["bench.py"], {}).covers(file) == expected


def test_prose_needs_a_mention_in_code_that_was_loaded(tmp_path):
    (tmp_path / "bench.py").write_text("def rarely():\n    import tools\n")
    (tmp_path / "tools.py").write_text("FOLDER = 'docs'\n")
    sources, changed = Sources(tmp_path, ["bench.py", "tools.py"]), ["docs/a.md", "docs/a.bin"]
    assert sources.may_use(["bench.py"], {}, changed) == ["docs/a.bin"]
    assert sources.may_use(["bench.py", "tools.py"], {}, changed) == changed
