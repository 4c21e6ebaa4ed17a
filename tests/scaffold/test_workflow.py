"""The workflow that `init` writes, and the action: their own shell steps, in a fresh clone."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from onnx import helper
from support.actions import Runner
from support.models import save_graph
from support.project import GATE, Project, naps

from perfsuite.scaffold.workflow import workflow_files

ROOT = Path(__file__).parents[2]
PYTHONS = {
    f"steps.{who}-python.outputs.python-path": sys.executable for who in ("projects", "perfsuites")
}
BEFORE = (
    "github.event.merge_group.base_sha || github.event_name == 'push' && github.event.before || ''"
)
OF_A_PULL_REQUEST = PYTHONS | {BEFORE: ""}
PYPROJECT = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["iniconfig"]\n'
BUILT = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
POETRY = '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "~3.12"\n'
SLEEPS = (
    "import time, iniconfig\n\ndef work():\n    time.sleep({})\n\ndef make():\n    return work\n"
)
# Stands in for GitHub: it finds a comment or none, and prints any other call with its body.
GH = """#!/bin/bash
case "$*" in *--jq*) echo FOUND;; *) echo "$*"; body=${!#}; cat "${body#body=@}";; esac
"""


def written(project, folder="."):
    root = project.root / folder
    (path, make), *_ = workflow_files(root, project.root).items()
    project.write(path, "").write_text(make())
    return path


def gate(project, tmp_path):
    """On the merge of the branch `work`, as GitHub checks it out."""
    project.git("checkout", "-q", "--detach", "main")
    project.git("merge", "-q", "--no-ff", "--no-edit", "work")
    runner = Runner(tmp_path / "runner", OF_A_PULL_REQUEST)
    clone = ["git", "clone", "-q", project.root.as_uri(), runner.workspace]
    subprocess.run(clone, check=True, env=runner.env | {"GIT_LFS_SKIP_SMUDGE": "1"})
    (path,) = runner.workspace.glob(".github/workflows/*.yml")
    workflow = yaml.safe_load(path.read_text())
    job = workflow["jobs"]["gate"]
    folder = job["defaults"]["run"]["working-directory"]
    return runner, runner.run(job["steps"], folder=folder, env=workflow["env"])


def init(project):
    project.git("init", "-q")
    assert project.finish(project.start("perfsuite", "init")).code == 0


@pytest.mark.slow
def test_a_pip_project_with_its_model_in_lfs_and_a_submodule(project, tmp_path, monkeypatch):
    def save(layers):
        nodes = [helper.make_node("MatMul", [f"h{n}", "w"], [f"h{n + 1}"]) for n in range(layers)]
        nodes[-1].output[0] = "y"
        save_graph(
            project.root / "net.onnx", nodes, {"h0": ("n", 512)}, {"w": np.eye(512, dtype="f")}
        )

    project.write("../gitconfig", '[protocol "file"]\nallow = always\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    library = Project(tmp_path / "library")
    save_graph(library.root / "act.onnx", [helper.make_node("Relu", ["x"], ["y"])], {"x": (9,)})
    library.commit()
    save(2)
    project.write("requirements.txt", "iniconfig\n")
    project.git("init", "-q")
    project.git("submodule", "add", "-q", library.root.as_uri(), "library")
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "net.onnx")
    init(project)
    project.edit("perfsuite.toml", '[defaults]\nthreshold = "2%"\nthreads = 1\n', GATE)
    project.commit()
    project.git("checkout", "-qb", "work")
    save(16)
    project.commit()
    runner, outcome = gate(project, tmp_path)
    assert outcome.code == 1, outcome.output
    cases = json.loads((runner.temp / "report/comparison.json").read_text())["cases"]
    verdicts = {case["id"]: case["verdict"] for case in cases}
    assert verdicts == {"net-ort-cpu": "regressed", "act-ort-cpu": "untouched"}
    assert "Likely cause: the model net.onnx" in runner.summary.read_text()
    assert "::error title=net-ort-cpu regressed" in outcome.output
    assert (runner.temp / "report/report.html").is_file()
    assert not list(runner.temp.glob("project/lib/*/site-packages/perfsuite"))
    assert "extraheader" not in (runner.workspace / ".git/config").read_text()


@pytest.mark.slow
def test_a_uv_project(project, tmp_path):
    project.write("pyproject.toml", f"{PYPROJECT}{BUILT}[tool.uv]\n")
    project.factories("from mine import make", "make", defaults=GATE)
    project.write("src/mine/__init__.py", SLEEPS.format(0.01))
    init(project)
    project.commit()
    project.git("checkout", "-qb", "work")
    project.write("src/mine/__init__.py", SLEEPS.format(0.04))
    project.commit()
    runner, outcome = gate(project, tmp_path)
    assert outcome.code == 1, outcome.output
    assert "mine.work: src/mine/__init__.py:4; the diff touched" in runner.summary.read_text()
    assert "uv = " in (runner.temp / "project/pyvenv.cfg").read_text()


def on_the_branch(project, folder, event, before=""):
    """Run both jobs, with the installed perfsuite in the place of the steps that install."""
    runner = Runner(folder, PYTHONS | {BEFORE: before}, event)
    subprocess.run(["git", "clone", "-q", project.root.as_uri(), runner.workspace], check=True)
    for name in ("perfsuite", "project"):
        (runner.temp / name).symlink_to(sys.prefix)
    workflow = yaml.safe_load((project.root / ".github/workflows/perfsuite.yml").read_text())
    env = workflow["env"] | {
        "GITHUB_SERVER_URL": project.root.parent.as_uri(),
        "GITHUB_REPOSITORY": project.root.name,
        "GITHUB_SHA": project.git("rev-parse", "HEAD").strip(),
    }
    steps = [e for e in workflow["jobs"]["gate"]["steps"] if "Install" not in e.get("name", "")]
    outcome = runner.run(steps, env=env)
    recorded = runner.run(workflow["jobs"]["record"]["steps"], env=env)
    assert recorded.code == 0, recorded.output
    return runner, outcome


@pytest.mark.slow
def test_the_default_branch_keeps_a_history_that_finds_a_creep(project, tmp_path):
    def merge(seconds):
        project.write("mine.py", SLEEPS.format(seconds))
        return project.commit()

    def base_of(runner):
        return json.loads((runner.temp / "report/ratios.json").read_text())["base"]["commit"]

    defaults = re.sub(r"threshold = .*", 'threshold = "300%"', GATE)
    project.factories("from mine import make", "make", defaults=defaults)
    written(project)
    commits, codes = [merge(0.005)], []
    for number, seconds in enumerate((0.01, 0.02, 0.04)):
        project.write("note.txt", str(number))
        project.commit()  # A push may hold several commits.
        commits.append(merge(seconds))
        runner, outcome = on_the_branch(project, tmp_path / f"push{number}", "push", commits[-2])
        assert base_of(runner) == commits[-2], outcome.output
        codes.append(outcome.code)
    assert (codes[0], codes[2]) == (0, 1), outcome.output
    assert "creep" in runner.summary.read_text()

    runner, _ = on_the_branch(project, tmp_path / "night", "schedule")
    assert base_of(runner) == commits[0], "with no release, it is where the history starts"
    project.git("tag", "v1.0", commits[2])
    project.git("tag", "v1.1rc1", "HEAD^")
    runner, outcome = on_the_branch(project, tmp_path / "released", "schedule")
    assert (base_of(runner), outcome.code) == (commits[2], 0), outcome.output

    kept = project.git("ls-tree", "-r", "--name-only", "perfsuite-history").split()
    assert sum(name.endswith(".json") for name in kept) == 5
    assert "v1.0" in project.git("show", "perfsuite-history:perfsuite/index.html")
    assert project.command("report", runner.temp / "report/ratios.json").code == 0


@pytest.mark.parametrize("before", ["0" * 40, "1" * 40], ids=["a first push", "a forced one"])
def test_a_push_whose_start_is_unknown_is_compared_with_its_parent(project, tmp_path, before):
    steps = yaml.safe_load(written(project).read_text())["jobs"]["gate"]["steps"]
    parent, _ = project.commit(), project.commit()
    runner = Runner(tmp_path / "runner", {BEFORE: before}, "push")
    runner.workspace = project.root
    runner.run([e for e in steps if e.get("id") == "base"], env={"NAME": "a", "HISTORY": "b"})
    assert runner.values["steps.base.outputs.base"] == parent


@pytest.mark.slow
def test_the_action_gates_a_whole_push_for_an_interpreter_without_pip(project, tmp_path):
    naps(project, a="return nap(0.01)")
    before = project.commit()
    naps(project, a="return nap(0.04)")
    project.commit()
    project.commit()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    inputs = {name: each["default"] for name, each in action["inputs"].items()}
    inputs |= {"python": str(tmp_path / "bare/bin/python"), "base": "main"}
    inputs |= {"arguments": "--explain\n--threshold 60%\n"}
    values = {f"inputs.{key}": value for key, value in inputs.items()}
    runner = Runner(tmp_path / "runner", PYTHONS | values | {"github.event.before": before})
    runner.workspace = project.root
    steps = action["runs"]["steps"]
    outcome = runner.run(steps, env={"GITHUB_ACTION_PATH": str(ROOT)})
    assert outcome.code == 1, outcome.output
    assert "--threshold 60% --explain" in runner.summary.read_text()
    assert list(tmp_path.glob("bare/lib/*/site-packages/onnxruntime"))

    runner.values["inputs.arguments"] = "--no-such-flag"
    assert runner.run([step for step in steps if step.get("name") == "Compare"]).code == 2
    assert "--no-such-flag" in (runner.temp / "perfsuite/summary.md").read_text()


@pytest.mark.parametrize(
    ("files", "python", "command"),
    [
        (
            {"requirements.txt": "", ".python-version": "3.12.4\n"},
            "3.12",
            "install -r requirements.txt",
        ),
        (
            {"pyproject.toml": f'{PYPROJECT}requires-python = "==3.13.*"\n{BUILT}'},
            "3.13",
            "--editable .",
        ),
        (
            {"pyproject.toml": PYPROJECT, ".venv/pyvenv.cfg": "version = 3.10.2"},
            "3.10",
            "dependencies.txt",
        ),
        (
            {"pyproject.toml": PYPROJECT, "uv.lock": "", ".python-version": "3.14"},
            "3.14",
            'uv" sync',
        ),
        ({"pyproject.toml": POETRY}, "3.12", 'poetry" install'),
    ],
    ids=["requirements", "package", "dependencies", "uv", "poetry"],
)
def test_it_installs_the_project_its_way_and_passes_the_linters(project, files, python, command):
    for name, text in files.items():
        project.write(name, text)
    path = written(project, "services/my api")
    steps = yaml.safe_load(path.read_text())["jobs"]["gate"]["steps"]
    by_name = {step.get("name") or step.get("id"): step for step in steps}
    assert by_name["projects-python"]["with"]["python-version"] == python
    assert command in by_name["Install the project"]["run"]
    subprocess.run([Path(sys.executable).with_name("zizmor"), "--offline", "-q", path], check=True)
    if shutil.which("actionlint"):
        subprocess.run(["actionlint", path], check=True)


def test_the_job_that_can_write_runs_none_of_the_projects_code(project):
    text = written(project).read_text()
    jobs = yaml.safe_load(text)["jobs"]
    assert jobs["gate"]["permissions"] == {"contents": "read"}
    for job in jobs.keys() - {"gate"}:
        used = [step["uses"].partition("@")[0] for step in jobs[job]["steps"] if "uses" in step]
        assert used == ["actions/download-artifact"]
    assert "pull_request" not in jobs["record"]["if"]
    assert "vars." not in text, "a fork's pull request gets no variables"


@pytest.mark.parametrize(
    ("found", "call"), [("", "issues/7/comments"), ("42", "issues/comments/42")]
)
def test_it_writes_one_comment_or_renews_its_own(project, tmp_path, found, call):
    workflow = yaml.safe_load(written(project).read_text())
    runner = Runner(
        tmp_path / "runner", OF_A_PULL_REQUEST | {"github.event.pull_request.number": "7"}
    )
    runner.workspace = project.root
    project.write("summary.md", "### perfsuite: 1 regressed\n")
    project.write("bin/gh", GH.replace("FOUND", found)).chmod(0o755)
    runner.env["PATH"] = f"{project.root / 'bin'}:{runner.env['PATH']}"
    env = workflow["env"] | {"GITHUB_REPOSITORY": "a/b", "GITHUB_RUN_ID": "1"}
    outcome = runner.run(workflow["jobs"]["comment"]["steps"], env=env)
    assert (outcome.code, f"repos/a/b/{call} " in outcome.output) == (0, True), outcome.output
    assert "<!-- workflow perfsuite -->\n### perfsuite: 1 regressed" in outcome.output


def test_our_python_finds_its_library_on_any_runner(project):
    steps = yaml.safe_load(written(project).read_text())["jobs"]["gate"]["steps"]
    assert not any("update-environment" in each.get("with", {}) for each in steps)
    for step in yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]:
        assert "run" not in step or "${OWN_PYTHON%/bin/*}/lib" in step["run"]


def test_the_default_branch_fills_the_cache_under_a_name_that_is_not_the_gates(project):
    workflow = yaml.safe_load(written(project).read_text())
    gate = workflow["jobs"]["gate"]
    assert "main" in workflow[True]["push"]["branches"], "YAML reads the key `on` as true"
    assert "&& 'History' || github.workflow" in gate["name"]
    assert "!steps.cache.outputs.cache-matched-key" in gate["steps"][-1]["if"]


def test_in_a_merge_queue_the_action_compares_with_the_entry_before():
    default = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]["base"]["default"]
    assert default.startswith("${{ github.event.merge_group.base_sha ||")
