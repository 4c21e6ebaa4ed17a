"""Pull requests that must not pass unmeasured, and those that must not fail."""

import json
import signal

import pytest
from support.project import (
    GATE,
    NAPS,
    PERF_TEST,
    PLAIN_ENGINE,
    naps,
    pasted,
    verdicts,
    wait_for,
    waiver,
)

FAST, SLOW = "return nap(0.01)", "return nap(0.04)"
BROKEN = "raise ValueError('out of order')"


def workload(name, factory, table="", block="", engine="plain"):
    return (
        f'[workloads.{name}]\nkind = "python"\nfactory = "{factory}"\n{table}\n'
        f'[[matrix]]\nworkload = "{name}"\nengine = "{engine}"\n{block}\n'
    )


def matrix(project, *parts, defaults=GATE):
    project.matrix(PLAIN_ENGINE + "".join(parts), defaults=defaults)


def test_what_is_under_test_is_each_sides_own(project):
    code = f"""import os
def fast(): {FAST}
def slow(): {SLOW}
def by_param(n=1): return nap(0.01 * n)
def by_variable(): return by_param(int(os.getenv("N", 1)))
"""
    project.write("bench.py", NAPS + code)
    tuned = '[engines.tuned]\nkind = "python"\n'
    by_variable = workload("variable", "bench:by_variable", engine="tuned")
    matrix(
        project,
        tuned,
        by_variable,
        workload("param", "bench:by_param"),
        workload("old", "bench:fast"),
    )
    project.commit()
    matrix(
        project,
        tuned + "env.N = 4\n",
        by_variable,
        workload("param", "bench:by_param", block="params.n = 4"),
        workload("new", "bench:slow", 'was = "old"'),
    )
    outcome = project.perfsuite("compare", "main")
    assert verdicts(outcome) == dict.fromkeys(["variable", "param", "new"], "regressed")
    for difference in (
        'engine.env.N unset -> "****"',
        "workload.params.n unset -> 4",
        '-> "bench:slow"',
    ):
        assert difference in outcome.output


def test_ordinary_changes_pass_without_a_warning(project):
    defaults = GATE + 'harness = ["data/**"]\n'
    project.write("bench.py", NAPS + "def make(): return nap(0.02, open('data/text').read())")
    project.write("data/text", "short")
    project.write("requirements.txt", "numpy\n")
    matrix(
        project,
        workload("a", "bench:make", block="params = {}"),
        workload("gone", "bench:make"),
        defaults=defaults,
    )
    project.commit()
    (project.root / "bench.py").rename(project.root / "timing.py")
    project.write("data/text", "a longer one")
    project.write("README.md", "Docs")
    project.write("requirements.txt", "numpy>=1\n")
    project.write("requirements-docs.txt", "-r requirements.txt\na-docs-tool-that-is-nowhere==1\n")
    matrix(project, workload("a", "timing:make"), workload("new", "timing:make"), defaults=defaults)
    outcome = project.perfsuite("compare", "main")
    assert verdicts(outcome) == {"a": "unchanged", "new": "added", "gone": "removed"}
    assert (outcome.code, "warning" in outcome.output) == (0, False), outcome.output


def test_the_offered_lines_accept_a_change_once(project):
    naps(project, slower=FAST, other=FAST, mended=BROKEN)
    project.commit()
    naps(project, slower=SLOW, other="return nap(0.01, 2)", mended=FAST)
    failed = project.perfsuite("compare", "main")
    assert verdicts(failed) == {"slower": "regressed", "other": "wrong", "mended": "error"}
    project.append("perfsuite.toml", pasted(failed.output))
    passed = project.perfsuite("compare", "main")
    assert (passed.code, set(verdicts(passed).values())) == (0, {"accepted"}), passed.output
    assert passed.cases["other-plain"]["metrics"]["latency"]["verdict"] == "unchanged"
    project.commit()
    project.edit("bench.py", "nap(0.01, 2)", "nap(0.01, 3)")
    assert project.perfsuite("compare", "main", "-k", "other").code == 1


def test_a_nan_in_a_rare_call_is_wrong_unless_the_base_has_it_too(project):
    rare = (
        "return lambda n=iter(range(1, 10**9)): nap(0.002, 1.0 if next(n) % 17 else float('nan'))()"
    )
    naps(project, new="return nap(0.002, 1.0)", known=rare)
    project.commit()
    naps(project, new=rare, known=rare)
    outcome = project.perfsuite("compare", "main")
    assert verdicts(outcome) == {"new": "wrong", "known": "unchanged"}


@pytest.mark.slow
def test_a_pull_request_cannot_hide_behind_its_own_harness_list(project):
    naps(project, a=FAST)
    project.commit()
    naps(project, a=SLOW, defaults=GATE + 'harness = "bench.py"\n')
    assert project.perfsuite("compare", "main").code == 1


@pytest.mark.slow
def test_a_factory_in_the_harness_is_heads_and_times_each_sides_code(project):
    defaults = GATE + 'harness = "bench.py"\n'
    project.write("app.py", "SECONDS = 0.01")
    project.write("bench.py", NAPS + "import app\ndef old(): return nap(app.SECONDS)")
    matrix(project, workload("a", "bench:old"), defaults=defaults)
    project.commit()
    project.write("bench.py", NAPS + "import app\ndef new(n): return nap(n * app.SECONDS)")
    matrix(project, workload("a", "bench:new", block="params.n = 3"), defaults=defaults)
    assert verdicts(project.perfsuite("compare", "main")) == {"a": "unchanged"}
    project.write("app.py", "SECONDS = 0.03")
    assert verdicts(project.perfsuite("compare", "main")) == {"a": "regressed"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "old", "new"),
    [
        (SLOW, 'threshold = "50%"', 'threshold = "900%"'),
        (SLOW, 'gate = ["latency"]', 'gate = ["peak_rss"]'),
        ("return nap(0.01, 1.01)", "# block", "tolerance.rtol = 0.1"),
        (FAST, "# block", 'budget.latency = "1min"'),
    ],
)
def test_what_passes_by_a_loosened_limit_is_accepted(project, body, old, new):
    block = 'budget.latency = "1ms"' if "budget" in new else ""
    naps(project, a="return nap(0.01, 1.0)" if "rtol" in new else FAST, block=block)
    project.commit()
    naps(project, a=body, block="# block")
    project.edit("perfsuite.toml", old, new)
    outcome = project.perfsuite("compare", "main")
    assert (outcome.code, outcome.only["verdict"]) == (0, "accepted"), outcome.output
    assert "loosened" in outcome.only["reason"]


@pytest.mark.slow
def test_a_base_without_a_matrix_is_tried_and_one_with_a_broken_matrix_fails(project):
    project.write("bench.py", NAPS + f"def a(): {FAST}")
    project.commit()
    project.write("perfsuite.toml", "[[matrix")
    project.commit()
    naps(project, a=SLOW, new=FAST)
    assert verdicts(project.perfsuite("compare", "HEAD~1")) == {"a": "regressed", "new": "added"}
    broken = project.perfsuite("compare", "HEAD", "-k", "new")
    assert (broken.code, "not valid TOML" in broken.only["reason"]) == (3, True)
    project.append("perfsuite.toml", pasted(broken.output))
    assert project.perfsuite("compare", "HEAD", "-k", "new").code == 0


@pytest.mark.slow
def test_a_base_that_gets_by_without_a_generated_file_is_not_trusted(project):
    fallback = "import importlib.util as u; u.find_spec('api_pb2') and __import__('api_pb2'); "
    naps(project, a=fallback + FAST)
    for name, text in {".gitignore": "api_pb2.py", "api_pb2.py": "", "api.proto": "1"}.items():
        project.write(name, text)
    project.commit()
    project.write("api.proto", "2")
    outcome = project.perfsuite("compare", "main")
    assert (outcome.code, "defaults.build" in outcome.only["reason"]) == (3, True)


@pytest.mark.slow
def test_waivers_of_several_merges_are_listed_and_bisect_ignores_them(project):
    naps(project, a=FAST)
    commits = [project.commit()]
    for old, new, reason in (("0.01", "0.03", "first"), ("0.03", "0.09", "second")):
        project.edit("bench.py", old, new)
        project.append("perfsuite.toml", waiver("a-plain", up_to="400%", reason=reason))
        commits.append(project.commit())
    outcome = project.perfsuite("compare", commits[0], "HEAD")
    used = {each["reason"]: each["waiver"]["commit"] for each in outcome.only["accepted"]}
    assert (outcome.code, used) == (0, {"first": commits[1], "second": commits[2]})
    assert project.perfsuite("bisect", commits[0], "HEAD").document["commit"] in commits[1:]


@pytest.mark.slow
def test_bisect_finds_a_change_of_the_matrix_alone(project):
    project.write("bench.py", NAPS + f"def fast(): {FAST}\ndef slow(): {SLOW}")
    commits = [project.commit()]  # from before the matrix
    for factory in ("fast", "fast", "slow", "fast"):
        matrix(project, workload("a", f"bench:{factory}"))
        commits.append(project.commit())
    assert project.perfsuite("bisect", commits[0], commits[3]).document["commit"] == commits[3]


@pytest.mark.slow
def test_a_rename_without_was_fails_everywhere_and_says_how_to_mend_it(project):
    naps(project, old=FAST)
    project.write("test_perf.py", PERF_TEST)
    project.commit()
    project.edit("bench.py", FAST, SLOW)
    matrix(project, workload("new", "bench:old"))
    shards = [project.root.parent / f"{index}.json" for index in (1, 2)]
    for index, path in enumerate(shards, 1):
        assert project.perfsuite("compare", "main", "--shard", f"{index}/2").code == 0
        project.json.rename(path)
    for outcome, code in (
        (project.perfsuite("merge", *shards), 3),
        (project.perfsuite("compare", "main", "-k", "new"), 3),
        (project.pytest("--perf-compare=main"), 1),
        (project.pytest("--perf-compare=main", "-n", "2"), 1),
    ):
        assert (outcome.code, 'was = "old"' in outcome.output) == (code, True), outcome.output
    project.append("perfsuite.toml", pasted(outcome.output))
    assert project.pytest("--perf-compare=main").code == 0


@pytest.mark.slow
def test_pytest_fails_a_broken_base_and_passes_what_is_accepted(project):
    naps(project, mended=BROKEN, slower=FAST, gone=FAST)
    project.write("test_perf.py", PERF_TEST)
    project.commit()
    naps(project, mended=FAST, slower=SLOW)
    project.append(
        "perfsuite.toml", workload("new", "bench:mended").replace('"python"', '"python"\nseed = 1')
    )
    failed = project.pytest("--perf-compare=main")
    assert "2 failed, 1 passed" in failed.output
    project.append("perfsuite.toml", pasted(failed.output))
    passed = project.pytest("--perf-compare=main")
    assert (passed.code, "2 accepted" in passed.output) == (0, True), passed.output


@pytest.mark.slow
def test_resuming_with_another_gate_judges_decided_cases_again(project):
    hold = project.root.parent / "hold"
    hangs = f"import os\n    while os.path.exists({str(hold)!r}): time.sleep(0.05)\n    {FAST}"
    naps(project, a=FAST)
    project.commit()
    project.edit("bench.py", FAST, "time.sleep(0.5); return nap(0.01, 2)")
    project.append("bench.py", f"def b():\n    {hangs}")
    project.append("perfsuite.toml", workload("b", "bench:b"))
    hold.touch()
    command = ("perfsuite", "compare", "main", "--json", project.json)
    process = project.start(*command)
    wait_for(lambda: project.json.exists() and json.loads(project.json.read_text())["cases"])
    process.send_signal(signal.SIGTERM)
    assert "load_time" not in project.finish(process).cases["a-plain"]["metrics"]
    hold.unlink()
    resumed = project.finish(project.start(*command, "--resume", "--gate", "load_time"))
    assert "load_time" in resumed.cases["a-plain"]["metrics"]


@pytest.mark.slow
def test_making_an_engine_optional_is_accepted_and_making_it_required_is_not(project):
    naps(project, a="from perfsuite import errors; raise errors.EngineUnavailableError('gone')")
    project.commit()
    project.edit("perfsuite.toml", PLAIN_ENGINE, PLAIN_ENGINE + "optional = true\n")
    assert verdicts(project.perfsuite("compare", "main")) == {"a": "accepted"}
    project.commit()
    project.edit("perfsuite.toml", "optional = true", "")
    project.edit("perfsuite.toml", "50%", "60%")
    assert verdicts(project.perfsuite("compare", "main")) == {"a": "error"}


def test_removing_the_last_case_needs_a_waiver(project):
    naps(project, a=FAST)
    project.commit()
    project.matrix("")
    failed = project.perfsuite("compare", "main")
    project.append("perfsuite.toml", pasted(failed.output))
    assert (failed.code, project.perfsuite("compare", "main").code) == (3, 0)
