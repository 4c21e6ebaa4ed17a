import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.project import naps

import perfsuite
from perfsuite.errors import CaseError, MatrixError, ResultsError, UsageError

DOCS = Path(__file__).parents[2] / "docs"
FAST, SLOW = "return nap(0.01)", "return nap(0.04)"


def python(project, code):
    command = [sys.executable, "-P", "-c", code]
    return subprocess.run(command, cwd=project.root, capture_output=True, text=True, timeout=600)


def test_importing_it_loads_nothing_else(project):
    code = "import sys; old = set(sys.modules); import perfsuite; print(set(sys.modules) - old)"
    assert python(project, code).stdout == "{'perfsuite'}\n"
    assert all(getattr(perfsuite, name).__name__ == name for name in perfsuite.__all__)


@pytest.mark.slow
def test_the_examples_in_the_docs_run_and_print_only_what_they_say(project):
    naps(project, embed=FAST)
    project.commit()
    naps(project, embed=SLOW)
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "api.md").read_text(), re.DOTALL)
    assert len(blocks) >= 3
    done = python(project, "\n".join(blocks))
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == re.findall(r"print\(.*\)  # (.*)", "".join(blocks))
    assert done.stderr.startswith("INFO:perfsuite:"), "only the last example turns on logging"


def test_it_returns_what_the_json_holds_and_prints_nothing(project):
    naps(project, a=FAST)
    project.commit()
    code = """
import json, perfsuite
for name, record in [
    ("r", perfsuite.run(json="r.json", resume=True)),
    ("c", perfsuite.check(perfsuite.load_matrix(), json="c.json")),
    ("v", perfsuite.compare("main", json="v.json", time_budget=1e-9)),
    ("f", perfsuite.compare("r.json", "c.json", json="f.json")),
]:
    assert record.cases and record.model_dump(mode="json") == json.load(open(f"{name}.json")), name
"""
    done = python(project, code)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("call", "kind", "complaint"),
    [
        (lambda: perfsuite.load_matrix("absent.toml"), MatrixError, "absent.toml"),
        (lambda: perfsuite.run(k="nothing"), CaseError, "matches none"),
        (lambda: perfsuite.run(tags="gpu"), UsageError, "no case has the tag 'gpu'"),
        (lambda: perfsuite.run(shard=(3, 2)), UsageError, "from 1 to N"),
        (lambda: perfsuite.run(json="perfsuite.toml"), UsageError, "would overwrite"),
        (lambda: perfsuite.compare(".", json="perfsuite.toml"), UsageError, "would overwrite"),
        (lambda: perfsuite.compare(".", threshold="5"), UsageError, "threshold: '5' is ambiguous"),
        (lambda: perfsuite.compare(".", time_budget=0), UsageError, "above zero"),
        (lambda: perfsuite.compare(".", alternate="call"), UsageError, "'calls' or 'launches'"),
        (lambda: perfsuite.compare(".", gate="load_tim"), UsageError, "Did you mean 'load_time'"),
        (lambda: perfsuite.compare("a.json", "b.json"), ResultsError, "a.json"),
    ],
)
def test_bad_arguments_are_named(project, monkeypatch, call, kind, complaint):
    naps(project, a=FAST)
    monkeypatch.chdir(project.root)
    before = (project.root / "perfsuite.toml").read_text()
    with pytest.raises(kind, match=complaint):
        call()
    assert (project.root / "perfsuite.toml").read_text() == before


def test_an_interruption_takes_the_finished_cases_along(project):
    naps(project, a=FAST, b="import os; os.kill(os.getppid(), 2); time.sleep(99)")
    code = """
import perfsuite
try:
    perfsuite.run()
except KeyboardInterrupt as stop:
    print(stop.record.path.read_text())
    assert perfsuite.exit_code(stop.record) == 3
"""
    done = python(project, code)
    stored = json.loads(done.stdout)
    assert (done.returncode, stored["complete"], len(stored["cases"])) == (0, False, 1)
