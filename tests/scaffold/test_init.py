from support.models import save_matmul


def init(project):
    return project.finish(project.start("perfsuite", "init"))


def quicken(project):
    matrix = project.root / "perfsuite.toml"
    quick = '[defaults]\nlaunches = 1\nmin_time = "10ms"'
    matrix.write_text(matrix.read_text().replace("[defaults]", quick))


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
    assert set(outcome.cases) == {"my_net-ort-cpu", "other_my_net-ort-cpu"}


def test_an_empty_folder_gets_an_example_that_runs(project):
    assert init(project).code == 0
    quicken(project)
    assert project.perfsuite("run").code == 0


def test_it_overwrites_nothing(project):
    names = ["perfsuite.toml", "asv.conf.json", "benchmarks/__init__.py"]
    for name in names:
        project.write(name, "# mine")
    assert "asv.conf.json needs" in init(project).output
    assert [(project.root / name).read_text() for name in names] == ["# mine"] * 3
    assert (project.root / ".github/workflows/perfsuite.yml").exists()
