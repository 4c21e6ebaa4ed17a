"""`--skip-untouched` must never skip a case that changed."""

import sys

import pytest
from support.project import GATE, PLAIN_ENGINE, verdicts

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
    assert "reads_natively-plain is measured, as it opens table.bin" in outcome.output


def test_a_change_to_docs_times_nothing_and_counts_as_compared(project):
    build(project, ["imports", "reads", "reads_late"])
    project.write("notes/a.md", "more")
    names, outcome = skipped(project, "--strict", "--html", "../report.html")
    assert (len(names), outcome.code) == (3, 0)
    assert "warning" not in outcome.output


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
