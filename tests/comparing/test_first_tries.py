"""What a new user tries first."""

from support.project import PERF_TEST, naps, verdicts


def test_commits_from_before_the_matrix_get_the_working_trees_benchmark(project):
    for text in ("", "SECONDS = 0.01", "SECONDS = 0.04"):
        project.write("app.py", text)
        project.commit()
    project.write("app.py", "SECONDS = 0.01")
    project.write("helper.py", "import app\nopen('texts.txt').close()")
    project.write("texts.txt", "")
    naps(project, a="import helper; return nap(helper.app.SECONDS)")
    project.commit()
    assert verdicts(project.perfsuite("compare", "HEAD~2", "HEAD~1")) == {"a": "regressed"}
    assert verdicts(project.perfsuite("compare", "HEAD~3", "HEAD~2")) == {"a": "error"}


def test_a_ref_wins_over_a_file_unless_that_holds_results(project):
    naps(project, a="return nap(0.01)")
    project.commit()
    (project.root / "main").write_bytes(b"\x7fELF\xff")
    assert project.perfsuite("compare", "main").document["base"]["commit"]
    project.write("main", '{"format": 1, "cases": []}')
    assert "not measured together" in project.perfsuite("compare", "main", "main").output


def test_pytest_that_compared_nothing_fails(project):
    project.write("test_own.py", "def test_own(): pass")
    project.commit()
    outcome = project.pytest("--perf-compare=main")
    assert (outcome.code, "there is no perfsuite.toml" in outcome.output) == (4, True)
    naps(project, a="return int")
    project.write("test_perf.py", PERF_TEST)
    outcome = project.pytest("--perf-compare=main", "test_own.py")
    assert (outcome.code, "compared nothing" in outcome.output) == (1, True)
    assert project.pytest("--perf-compare=main", "--collect-only").code == 0
