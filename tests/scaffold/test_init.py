import subprocess
import sys
import tomllib
import venv

import pytest
from support.models import save_matmul
from support.project import Outcome

from perfsuite.scaffold import equip
from perfsuite.scaffold.absent_in_ci import propose_build


def init(project, *models, folder="."):
    command = [sys.executable, "-P", "-m", "perfsuite", "init", *models]
    done = subprocess.run(command, cwd=project.root / folder, capture_output=True, text=True)
    return Outcome(done.returncode, done.stdout + done.stderr)


def quicken(project):
    matrix = project.root / "perfsuite.toml"
    quick = '[defaults]\nlaunches = 1\nmin_time = "10ms"'
    matrix.write_text(matrix.read_text().replace("[defaults]", quick))


@pytest.mark.engines
def test_it_finds_onnx_files_and_pytest_measures_them(project):
    save_matmul(project.root / "modèles/my net.onnx")
    save_matmul(project.root / "other/my net.onnx", shape=("batch", "tokens", 64))
    save_matmul(project.root / "env/sample.onnx")
    project.write("env/pyvenv.cfg", "")
    project.write("broken.onnx", "not a model")
    assert "broken.onnx is left out" in init(project).output
    quicken(project)
    outcome = project.pytest("-m", "perf")
    assert outcome.code == 0, outcome.output
    assert set(outcome.cases) == {"modeles_my_net-ort-cpu", "other_my_net-ort-cpu"}


def test_an_empty_folder_gets_an_example_that_runs(project):
    assert init(project).code == 0
    quicken(project)
    assert project.perfsuite("run").code == 0


def test_it_overwrites_nothing(project):
    names = ["perfsuite.toml", "asv.conf.json", "benchmarks/__init__.py"]
    for name in names:
        project.write(name, "# mine")
    init(project)
    assert [(project.root / name).read_text() for name in names] == ["# mine"] * 3
    assert (project.root / ".github/workflows/perfsuite.yml").exists()
    assert "created" not in init(project).output


def test_named_models_are_files_folders_or_hub_ids(project):
    save_matmul(project.root / "a.onnx")
    save_matmul(project.root / "other.onnx")
    project.write("saved/config.json", "{}")
    assert (init(project, "typo.onnx").code, len(list(project.root.iterdir()))) == (2, 3)
    assert init(project, "a.onnx", "saved/", "org/tiny-model").code == 0
    blocks = tomllib.loads((project.root / "perfsuite.toml").read_text())["matrix"]
    assert [block["workload"] for block in blocks] == [["a"], ["saved", "tiny_model"]]
    assert "5 of 5 cases" in project.finish(project.start("perfsuite", "list")).output


def test_plain_pytest_runs_only_the_projects_tests_with_two_folders_too(project):
    project.write("tests/test_mine.py", "def test_it():\n    assert True\n")
    project.write("api/README", "")
    project.commit()
    init(project, folder="api")
    init(project)
    workflows = {path.name: path.read_text() for path in project.root.glob(".github/workflows/*")}
    assert 'working-directory: "api"' in workflows.pop("perfsuite-api.yml")
    assert list(workflows) == ["perfsuite.yml"]
    for plugin in ([], ["-p", "no:perfsuite"]):
        run = project.finish(project.start("pytest", "--strict-markers", "-m", "not skip", *plugin))
        assert (run.code, "1 passed" in run.output) == (0, True), run.output
    asked = project.finish(project.start("pytest", "-m", "perf", "--collect-only", "-q")).output
    assert (asked.count("test_perfsuite.py::"), "api/" in asked) == (2, False)


@pytest.mark.parametrize("theirs", ["asv.conf.json", "asv.conf.jsonc", "benchmarks/script.py"])
def test_the_projects_own_benchmarks_are_left_as_they_are(project, theirs):
    project.write(theirs, "{}")
    project.write("pyproject.toml", "")
    project.commit()
    assert "--config .perfsuite-asv/asv.conf.json" in init(project).output
    added = {line[3:] for line in project.git("status", "--porcelain").splitlines()}
    assert added == {".github/", ".perfsuite-asv/", "perfsuite.toml", "tests/"}


@pytest.mark.slow
def test_asv_runs_the_configuration_that_stands_apart(project, tmp_path):
    project.write("asv.conf.jsonc", "{}")
    project.write("pyproject.toml", "")
    project.commit()
    init(project)
    quicken(project)
    project.commit()
    words = ["run", "--config", ".perfsuite-asv/asv.conf.json", "-b", "256.track_latency", "HEAD^!"]
    outcome = project.finish(project.start("asv", *words, env={"HOME": str(tmp_path)}))
    assert (outcome.code, "failed" in outcome.output) == (0, False), outcome.output
    assert list(project.root.glob(".perfsuite-asv/.asv/results/*/*-perfsuite-*.json"))
    assert project.git("status", "--porcelain") == ""


@pytest.mark.engines
def test_it_warns_of_models_that_ci_will_not_have(project, tmp_path):
    for scale, name in enumerate(("kept", "out/ignored", "../far", "cloned/nested"), 3):
        save_matmul(project.root / f"{name}.onnx", scale=scale)
    save_matmul(project.root / "split.onnx", save_as_external_data=True, location="split.data")
    (project.root / "linked.onnx").symlink_to(tmp_path / "far.onnx")
    project.write(".gitignore", "out\n*.data\n")
    project.git("init", "-q", "cloned")
    project.git("init", "-q")
    lines = [line for line in init(project).output.splitlines() if "CI will not have" in line]
    named = {line.partition("have ")[2].partition(",")[0] for line in lines}
    assert named == {"out/ignored.onnx", "split.data", "linked.onnx", "cloned/nested.onnx"}


@pytest.mark.parametrize(
    ("file", "text", "command"),
    [
        ("tools/get.sh", "curl -o weights/net.onnx $URL", "bash tools/get.sh"),
        (
            "Makefile",
            "all: weights/net.onnx\nweights/net.onnx:\n\twget $(URL)",
            "make weights/net.onnx",
        ),
        ("dvc.lock", "outs:\n- path: weights", "dvc pull"),
    ],
)
def test_it_proposes_the_build_that_makes_an_ignored_model(project, file, text, command):
    project.write(".gitignore", "weights/")
    project.write("weights/net.onnx", "")
    project.write("serve.py", "load('weights/net.onnx')")
    project.write(file, text)
    project.commit()
    line = propose_build([project.root / "weights/net.onnx"], project.root, project.root)
    assert line == f'build = "{command}"'


@pytest.mark.parametrize(("settings", "calls"), [("", 3), ("global.index-url='mirror'", 1)])
def test_with_no_gpu_torch_is_a_cpu_build_unless_pip_has_an_index(
    tmp_path, monkeypatch, settings, calls
):
    venv.create(tmp_path, symlinks=True)
    installs = []
    monkeypatch.setattr(equip, "all_gpus", lambda vendor: "there is none")
    monkeypatch.setattr(
        equip, "_pip", lambda _, *words: settings if "config" in words else installs.append(words)
    )
    monkeypatch.setattr(equip, "_run", lambda *words: installs.append(words))
    equip.equip(str(tmp_path / "bin/python"), ["torch"])
    assert (len(installs), "uv" in installs[0]) == (calls, calls == 3)
