"""What `init` offers of a repository's own tests, scripts and models."""

from pathlib import Path

import pytest
from support.models import save_matmul

from perfsuite.matrix.load import load_matrix
from perfsuite.matrix.select import select
from perfsuite.scaffold.matrix_text import first_matrix
from perfsuite.scaffold.models import OnnxModel
from perfsuite.scaffold.own_work import OwnWork

RUNS = "open('ran.log', 'w')\n"


def test_tests_and_scripts_are_offered_and_none_is_run(project):
    project.write("tests/test_a.py", RUNS + "def test_a(benchmark): pass")
    project.write(
        "tests/test_b.py", "import pytest\npytestmark = pytest.mark.perf\ndef test_b(): 0"
    )
    project.write("tests/test_c.py", "def test_c(): 'no benchmark'")
    project.write("examples/hello.py", RUNS)
    project.write("benchmark.py", f"if __name__ == '__main__': {RUNS}")
    for other in ("benchmarks/helpers.py", "perfect.py", "examples/broken.py"):
        project.write(other, {"p": RUNS, "b": "def f(): pass", "e": "def ("}[other[0]])
    assert project.command("init").code == 0
    assert not (project.root / "ran.log").exists()
    matrix = load_matrix(project.root / "perfsuite.toml")
    (tests,) = select(matrix)
    assert tests.workload.options["select"] == ["tests/test_a.py", "tests/test_b.py"]
    commands = [case.workload.options["command"] for case in select(matrix, tags=["script"])]
    assert commands == [["python", "benchmark.py"], ["python", "examples/hello.py"]]


def test_a_model_is_named_by_its_folder_where_its_own_name_does_not_tell(project):
    names = {
        "models/fast_v2/model.onnx": "fast_v2",
        "minilm/onnx/model.onnx": "minilm",
        "old/fast_v2/model.onnx": "fast_v2_model",
        "en/voice.onnx": "en_voice",
        "de/voice.onnx": "de_voice",
        "weights/vad.onnx": "vad",
        "model.onnx": "model",
    }
    text = first_matrix([OnnxModel(Path(each)) for each in names], [], OwnWork([], []))
    cases = load_matrix(project.write("perfsuite.toml", text)).cases
    assert {case.workload.options["path"]: case.workload.name for case in cases} == names


@pytest.mark.engines
def test_of_several_copies_the_one_that_ships_is_kept(project):
    project.write("src/app/__init__.py", "")
    project.write("build/app/__init__.py", "")
    project.write(".gitignore", "build")
    project.git("init", "-q")
    for folder in ("assets/v3", "build/app/v3", "src/app/v3"):
        (project.root / folder).mkdir(parents=True)
        save_matmul(project.root / folder / "model.onnx")
    outcome = project.command("init")
    (case,) = load_matrix(project.root / "perfsuite.toml").cases
    assert (case.id, case.workload.options["path"]) == ("v3-ort-cpu", "src/app/v3/model.onnx")
    assert "assets/v3/model.onnx is left out, as it is a copy" in outcome.output
