import json
import signal
import subprocess
import venv
from pathlib import Path

import pytest
from support.models import save_graph, save_wheel
from support.project import GATE, NAPS, PERF_TEST, QUICK, naps, verdicts, wait_for

import perfsuite

FAST, SLOW = "return nap(0.02)", "return nap(0.06)"
BROKEN = "raise ValueError('out of order')"


def test_the_dirty_tree_against_a_ref_leaves_tree_and_index_alone(project):
    naps(project, same=FAST, slower=FAST, faster=SLOW, wrong=SLOW)
    project.commit()
    naps(project, same=FAST, slower=SLOW, faster=FAST, wrong="return nap(0.02, 2)")
    before = project.git("status", "--porcelain", "--ignored")
    index = (project.root / ".git/index").read_bytes()
    outcome = project.perfsuite("compare", "main")
    assert verdicts(outcome) == {
        "same": "unchanged",
        "slower": "regressed",
        "faster": "improved",
        "wrong": "wrong",
    }
    assert outcome.code == 1
    latency = outcome.cases["slower-plain"]["metrics"]["latency"]
    assert 1 < latency["low"] <= latency["ratio"] <= latency["high"]
    assert (project.root / ".git/index").read_bytes() == index
    assert project.git("status", "--porcelain", "--ignored") == before
    assert not list((project.root.parent / "cache/checkouts").glob("perfsuite-*"))


def test_new_and_removed_cases_pass_and_one_that_fails_on_either_side_does_not(scripted):
    naps(scripted, gone=FAST, mended=BROKEN, breaks=FAST)
    scripted.commit()
    naps(scripted, new=FAST, mended=FAST, breaks=BROKEN)
    scripted.commit()
    outcome = scripted.perfsuite("compare", "HEAD~1", "HEAD")
    expected = {"new": "added", "mended": "error", "breaks": "error", "gone": "removed"}
    assert (verdicts(outcome), outcome.code) == (expected, 3)
    assert "on the base: ValueError: out of order" in outcome.cases["mended-plain"]["reason"]
    assert scripted.perfsuite("compare", "HEAD~1", "HEAD", "-k", "new").code == 0


def test_an_optional_engine_that_vanishes_is_an_error(scripted):
    naps(scripted, a=FAST)
    matrix = scripted.root / "perfsuite.toml"
    matrix.write_text(matrix.read_text().replace('"python"\n', '"python"\noptional = true\n', 1))
    scripted.write(
        "bench.py",
        NAPS + "import os\nfrom perfsuite.errors import EngineUnavailableError\n"
        "def a():\n    if os.getenv('GONE'): raise EngineUnavailableError('no device')\n"
        f"    {FAST}",
    )
    scripted.commit()
    outcome = scripted.perfsuite("compare", "HEAD", "--head-env", "GONE=1")
    assert (outcome.code, "skipped on HEAD" in outcome.only["reason"]) == (3, True)
    neither = scripted.perfsuite("compare", "HEAD", "--head-env", "GONE=1", "--base-env", "GONE=1")
    assert (neither.code, neither.only["verdict"]) == (3, "skipped")


@pytest.mark.slow
def test_memory_and_rare_slow_calls_are_gated(project):
    defaults = QUICK + 'threshold = "50%"\n'
    naps(project, bigger=FAST, stalls=FAST, defaults=defaults)
    project.commit()
    stalls = "return lambda n=iter(range(10**6)): nap(0.02 if next(n) % 4 else 0.4)()"
    bigger = f"global kept; kept = b'x' * 10**8; {FAST}"
    naps(project, bigger=bigger, stalls=stalls, defaults=defaults)
    cases = project.perfsuite("compare", "main").cases
    assert cases["bigger-plain"]["metrics"]["peak_rss"]["verdict"] == "regressed"
    assert cases["stalls-plain"]["metrics"]["throughput"]["verdict"] == "regressed"


def test_a_time_budget_that_is_too_short_fails_and_says_what_it_needs(scripted):
    naps(scripted, a=FAST)
    scripted.commit()
    outcome = scripted.perfsuite("compare", "main", "--time-budget", "1ms")
    assert (outcome.code, outcome.only["verdict"]) == (4, "inconclusive")
    assert "s more, so raise --time-budget" in outcome.output
    assert "[[accept]]" not in outcome.output


def test_a_loosened_matrix_is_reported_and_random_outputs_can_be_declared(project):
    naps(project, a="import os; return nap(0.02, os.getpid())")
    project.commit()
    assert "repeatable = false" in project.perfsuite("compare", "main").only["reason"]
    matrix = project.root / "perfsuite.toml"
    text = matrix.read_text().replace("50%", "60%")
    matrix.write_text(text.replace('"bench:a"', '"bench:a"\nrepeatable = false'))
    outcome = project.perfsuite("compare", "main")
    assert (outcome.only["verdict"], outcome.code) == ("accepted", 0)
    assert "loosened threshold from 50% to 60%" in outcome.output


@pytest.mark.parametrize("hook", ["path", "finder"])
def test_an_editable_install_does_not_shadow_the_checkout(project, hook):
    environment = project.root.parent / "env"
    venv.create(environment, symlinks=True)
    (site,) = environment.glob("lib/*/site-packages")
    source = project.root / "packages" / "lib"
    if hook == "path":
        (site / "lib.pth").write_text(str(source))
    else:
        (site / "lib.pth").write_text("import lib_finder")
        (site / "lib_finder.py").write_text(
            "import sys, importlib.machinery as m\nclass Finder:\n"
            "    def find_spec(name, *_):\n"
            f"        return m.PathFinder.find_spec(name, [{str(source)!r}])\n"
            "sys.meta_path.append(Finder)"
        )
    naps(project, a="import mine; return nap(mine.SECONDS)")
    project.write("packages/lib/mine/__init__.py", "from mine.speed import SECONDS")
    project.write("packages/lib/mine/speed.py", "SECONDS = 0.02")
    project.commit()
    project.write("packages/lib/mine/speed.py", "SECONDS = 0.06")
    pythons = ["--base-python", environment, "--head-python", environment]
    case = project.perfsuite("compare", "main", *pythons).only
    assert case["verdict"] == "regressed", case["reason"]
    assert "mine" in case["base"]["details"]["own_modules"]


def test_code_loaded_from_the_working_tree_by_path_is_refused(project):
    path = project.write("helper.py", "")
    load = (
        "import importlib.util as u, sys; "
        f"sys.modules['h'] = u.module_from_spec(u.spec_from_file_location('h', {str(path)!r}))"
    )
    naps(project, a=f"{load}; {FAST}")
    project.commit()
    outcome = project.perfsuite("compare", "main")
    assert (outcome.code, "not its own" in outcome.only["reason"]) == (3, True)


def test_each_side_is_built_outside_the_users_tree(project):
    build = 'build = "cp speed.in src/built.py"\n'
    naps(project, a="import built; return nap(built.SECONDS)", defaults=GATE + build)
    project.write("src/.keep", "")
    project.write("speed.in", "SECONDS = 0.02")
    project.commit()
    project.write("speed.in", "SECONDS = 0.06")
    assert project.perfsuite("compare", "main").only["verdict"] == "regressed"
    assert not (project.root / "src/built.py").exists()
    failed = project.perfsuite("compare", "main", "--head-build", "echo no compiler; false")
    assert (failed.code, "no compiler" in failed.only["reason"]) == (3, True)


@pytest.mark.slow
def test_laid_over_requirements_are_compared_and_listed(project):
    old, new = (
        save_wheel(project.root.parent / "wheels", "speed", version, f"SECONDS = {seconds}")
        for version, seconds in (("1.0", 0.02), ("2.0", 0.06))
    )
    naps(project, a="import speed; return nap(speed.SECONDS)")
    sides = ["--base-with", old, "--head-with", new]
    outcome = project.perfsuite("compare", ".", *sides, env={"PIP_NO_INDEX": "1"})
    assert outcome.only["verdict"] == "regressed"
    assert outcome.document["packages"] == [
        {"name": "speed", "base": "1.0", "head": "2.0", "imported": True}
    ]
    missing = project.perfsuite("compare", ".", "--base-with", "numpy==0.0.404", *sides[2:])
    assert missing.code == 3, "a base that is not what was asked for is no pass"


def test_sides_that_cannot_be_loaded_together_alternate_launches(project):
    device = project.write("device", "")
    hold = (
        f"import fcntl; global held; held = open({str(device)!r}); "
        "fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB); "
    )
    naps(project, a=hold + FAST)
    project.commit()
    naps(project, a=hold + SLOW)
    outcome = project.perfsuite("compare", "main")
    assert outcome.only["verdict"] == "regressed"
    assert "launches alternated instead of calls" in outcome.output


def test_without_room_for_two_copies_launches_alternate(project, monkeypatch):
    naps(project, a=FAST)
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(
        "perfsuite.measuring.launching.group_loading.available_memory", lambda: 2**20
    )
    comparison = perfsuite.compare(".")
    assert perfsuite.exit_code(comparison) == 0
    assert "two copies do not fit in memory" in comparison.cases[0].notes[-1]


def test_a_shallow_clone_gets_the_command_that_mends_it(scripted):
    naps(scripted, a=FAST)
    scripted.commit()
    scripted.git("checkout", "-qb", "work")
    scripted.commit()
    scripted.git("clone", "-q", "--depth=1", scripted.root.as_uri(), "../shallow")
    scripted.root = scripted.root.parent / "shallow"
    outcome = scripted.perfsuite("compare", "main")
    assert (outcome.code, "shallow clone" in outcome.output) == (2, True)
    subprocess.run(outcome.output.split("`")[1], shell=True, cwd=scripted.root, check=True)
    assert scripted.perfsuite("compare", "main").code == 0


def test_an_interrupted_comparison_keeps_what_was_decided(project):
    mark = project.root.parent / "started"
    naps(project, wrong=FAST, hangs=FAST)
    project.commit()
    naps(project, wrong="return nap(0, 2)", hangs=f"open({str(mark)!r}, 'w'); time.sleep(999)")
    process = project.start("perfsuite", "compare", "main", "--json", project.json)
    wait_for(mark.exists)
    process.send_signal(signal.SIGTERM)
    outcome = project.finish(process)
    assert (outcome.code, outcome.document["complete"]) == (143, False)
    assert verdicts(outcome) == {"wrong": "wrong", "hangs": "error"}


def results_file(project, name, machine=None, **metrics):
    """With the contract's keys alone, as another tool would write it."""
    units = {"latency": "s", "throughput": "1/s"}
    case = {"id": "a", "workload": "w", "engine": "e", "params": {}, "status": "ok", "reason": None}
    case["metrics"] = {
        key: {"unit": units[key], "samples": [[value] for value in values]}
        for key, values in metrics.items()
    }
    extra = {"machine": {"cpu": machine}} if machine else {}
    return project.write(name, json.dumps({"format": 1, "cases": [case], **extra}))


@pytest.mark.parametrize(
    ("head", "verdict", "code"),
    [
        ({"throughput": [50, 50.1, 49.9]}, "regressed", 1),
        ({"throughput": [200, 200.1, 199.9]}, "improved", 0),
        ({"throughput": [100, 100.1, 99.9]}, "unchanged", 0),
        ({"throughput": [97, 100, 101]}, "inconclusive", 0),
        ({"throughput": [100, 100]}, "inconclusive", 4),
        ({"throughput": [50, 50]}, "inconclusive", 4),
        ({"latency": [1, 1, 1]}, "error", 3),
    ],
)
def test_results_files_need_no_matrix(project, head, verdict, code):
    base = results_file(project, "base.json", "old cpu", throughput=[100, 100.1, 99.9])
    outcome = project.perfsuite("compare", base, results_file(project, "h.json", "new", **head))
    assert (outcome.only["verdict"], outcome.code) == (verdict, code)
    assert "the machines differ" in outcome.output


@pytest.mark.slow
def test_a_stored_run_against_the_working_tree(project):
    defaults = GATE.replace("launches = 1", "launches = 5")
    naps(project, a=FAST, defaults=defaults)
    project.perfsuite("run")
    naps(project, a="return nap(0.1)", defaults=defaults)
    assert project.perfsuite("compare", *project.stored_runs()).only["verdict"] == "regressed"


@pytest.mark.parametrize("workers", [[], pytest.param(["-n", "2"], marks=pytest.mark.slow)])
def test_pytest_turns_a_regression_into_a_failure(project, workers):
    naps(project, same=FAST, slower=FAST)
    project.write("test_perf.py", PERF_TEST)
    project.commit()
    naps(project, same=FAST, slower=SLOW, new=FAST)
    outcome = project.pytest("-m", "perf", "--perf-compare=main", "--junitxml=j.xml", *workers)
    assert (outcome.code, "1 failed, 2 passed" in outcome.output) == (1, True), outcome.output
    assert verdicts(outcome) == {"same": "unchanged", "slower": "regressed", "new": "added"}
    assert 'name="latency_ratio"' in (project.root / "j.xml").read_text()
    assert "Did you mean 'main'" in project.pytest("--perf-compare=mian").output


def test_a_killed_pytest_keeps_the_verdicts_that_it_had(project):
    naps(project, a=FAST, b=FAST, c="import os; os.kill(os.getppid(), 9)")
    project.write("test_perf.py", PERF_TEST)
    project.commit()
    project.edit("bench.py", "value=1", "value=2")
    outcome = project.pytest("--perf-compare=main")
    assert (verdicts(outcome), outcome.document["complete"]) == (
        {"a": "wrong", "b": "wrong"},
        False,
    )


def test_model_files_that_changed_are_listed(scripted):
    naps(scripted, a=FAST)
    scripted.commit()
    for name in ("net.onnx", "net.plan", "notes.txt"):
        scripted.write(name, "")
    outcome = scripted.perfsuite("compare", "main", "--time-budget=1ms")
    assert outcome.document["model_files"] == ["net.onnx", "net.plan"]


def operator_matrix(project, operators):
    from onnx import helper

    tables = ""
    for name, (operator, dist) in operators.items():
        nodes = [helper.make_node(operator, ["x"], ["y"])]
        save_graph(project.root / f"{name}.onnx", nodes, {"x": (2, 64, 28, 28)})
        tables += f'[workloads.{name}]\nkind = "onnx"\npath = "{name}.onnx"\n'
        tables += f'inputs.x.dist = "{dist}"\n'
    block = f'[[matrix]]\nworkload = {json.dumps(list(operators))}\nengine = "ort"\n'
    project.matrix(f'[engines.ort]\nkind = "onnxruntime"\n{tables}{block}', defaults=GATE)


@pytest.mark.slow
def test_the_selu_change_between_two_onnxruntime_releases(project):
    operators = {"selu": ("Selu", "uniform"), "normal": ("Selu", "normal")}
    operator_matrix(project, operators | {"relu": ("Relu", "uniform")})
    sides = ["--base-with", "onnxruntime==1.20.0", "--head-with", "onnxruntime==1.21.0"]
    outcome = project.perfsuite("compare", ".", *sides)
    print(outcome.output)
    assert verdicts(outcome) == {"selu": "regressed", "normal": "improved", "relu": "unchanged"}


@pytest.mark.slow
def test_raising_the_onnxruntime_pin_fails_with_no_flag(project):
    operator_matrix(project, {"selu": ("Selu", "uniform")})
    project.write("requirements.txt", "onnxruntime==1.20.0\n")
    project.commit()
    project.write("requirements.txt", "onnxruntime==1.21.0\n")
    outcome = project.perfsuite("compare", "main")
    print(outcome.output)
    assert (outcome.code, verdicts(outcome)) == (1, {"selu": "regressed"})
    assert "onnxruntime 1.20.0 -> 1.21.0" in outcome.output


@pytest.mark.slow
def test_the_add_at_gain_between_two_numpy_releases(project):
    code = """
    import numpy as np

    def add_at():
        index, values = np.random.randint(0, 1000, 100_000), np.random.rand(100_000)

        def call():
            total = np.zeros(1000)
            np.add.at(total, index, values)
            return total

        return call
    """
    project.factories(code, "add_at", defaults=GATE)
    sides = ["--base-with", "numpy==1.24.4", "--head-with", "numpy==1.25.2"]
    outcome = project.perfsuite("compare", ".", *sides)
    print(outcome.output)
    assert outcome.only["verdict"] == "improved"
    assert outcome.only["metrics"]["latency"]["ratio"] < 1 / 5


def test_perfsuites_own_engines_come_from_each_sides_checkout(project):
    import shutil

    import perfsuite

    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(perfsuite.__file__).parent, project.root / "perfsuite", ignore=ignored)
    naps(project, a=FAST)
    project.commit()
    engine = project.root / "perfsuite/engines/python/__init__.py"
    thrice = "return lambda: [finished_call() for _ in range(3)][0]"
    engine.write_text(engine.read_text().replace("return finished_call", thrice))
    assert project.perfsuite("compare", "main").only["verdict"] == "regressed"
    project.edit("perfsuite/job.py", "PROTOCOL = ", "PROTOCOL = 1 + ")
    outcome = project.perfsuite("compare", "main")
    assert (outcome.code, "speaks another protocol" in outcome.only["reason"]) == (3, True)
