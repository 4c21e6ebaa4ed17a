"""Pull requests that must not pass unmeasured, and those that must not fail."""

import pytest
from support.project import (
    GATE,
    NAPS,
    PERF_TEST,
    PLAIN_ENGINE,
    naps,
    pasted,
    verdicts,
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


def test_the_offered_lines_accept_a_change_once(scripted):
    naps(scripted, slower=FAST, other=FAST, mended=BROKEN)
    scripted.commit()
    naps(scripted, slower=SLOW, other="return nap(0.01, 2)", mended=FAST)
    failed = scripted.perfsuite("compare", "main")
    assert verdicts(failed) == {"slower": "regressed", "other": "wrong", "mended": "error"}
    scripted.append("perfsuite.toml", pasted(failed.output))
    passed = scripted.perfsuite("compare", "main")
    assert (passed.code, set(verdicts(passed).values())) == (0, {"accepted"}), passed.output
    assert passed.cases["other-plain"]["metrics"]["latency"]["verdict"] == "unchanged"
    scripted.commit()
    scripted.edit("bench.py", "nap(0.01, 2)", "nap(0.01, 3)")
    assert scripted.perfsuite("compare", "main", "-k", "other").code == 1


def test_a_nan_in_a_rare_call_is_wrong_unless_the_base_has_it_too(project):
    rare = (
        "return lambda n=iter(range(1, 10**9)): nap(0.002, 1.0 if next(n) % 17 else float('nan'))()"
    )
    naps(project, new="return nap(0.002, 1.0)", known=rare)
    project.commit()
    naps(project, new=rare, known=rare)
    outcome = project.perfsuite("compare", "main")
    assert verdicts(outcome) == {"new": "wrong", "known": "unchanged"}


def test_a_pull_request_cannot_hide_behind_its_own_harness_list(scripted):
    naps(scripted, a=FAST)
    scripted.commit()
    naps(scripted, a=SLOW, defaults=GATE + 'harness = "bench.py"\n')
    assert scripted.perfsuite("compare", "main").code == 1


def test_a_factory_in_the_harness_is_heads_and_times_each_sides_code(scripted):
    defaults = GATE + 'harness = "bench.py"\n'
    scripted.write("app.py", "SECONDS = 0.01")
    scripted.write("bench.py", NAPS + "import app\ndef old(): return nap(app.SECONDS)")
    matrix(scripted, workload("a", "bench:old"), defaults=defaults)
    scripted.commit()
    scripted.write("bench.py", NAPS + "import app\ndef new(n): return nap(n * app.SECONDS)")
    matrix(scripted, workload("a", "bench:new", block="params.n = 3"), defaults=defaults)
    assert verdicts(scripted.perfsuite("compare", "main")) == {"a": "unchanged"}
    scripted.write("app.py", "SECONDS = 0.03")
    assert verdicts(scripted.perfsuite("compare", "main")) == {"a": "regressed"}


@pytest.mark.parametrize(
    ("body", "old", "new"),
    [
        (SLOW, 'threshold = "50%"', 'threshold = "900%"'),
        (SLOW, 'gate = ["latency"]', 'gate = ["peak_rss"]'),
        ("return nap(0.01, 1.01)", "# block", "tolerance.rtol = 0.1"),
        (FAST, "# block", 'budget.latency = "1min"'),
    ],
)
def test_what_passes_by_a_loosened_limit_is_accepted(scripted, body, old, new):
    block = 'budget.latency = "1ms"' if "budget" in new else ""
    naps(scripted, a="return nap(0.01, 1.0)" if "rtol" in new else FAST, block=block)
    scripted.commit()
    naps(scripted, a=body, block="# block")
    scripted.edit("perfsuite.toml", old, new)
    outcome = scripted.perfsuite("compare", "main")
    assert (outcome.code, outcome.only["verdict"]) == (0, "accepted"), outcome.output
    assert "loosened" in outcome.only["reason"]


def test_a_base_without_a_matrix_is_tried_and_one_with_a_broken_matrix_fails(scripted):
    scripted.write("bench.py", NAPS + f"def a(): {FAST}")
    scripted.commit()
    scripted.write("perfsuite.toml", "[[matrix")
    scripted.commit()
    naps(scripted, a=SLOW, new=FAST)
    assert verdicts(scripted.perfsuite("compare", "HEAD~1")) == {"a": "regressed", "new": "added"}
    broken = scripted.perfsuite("compare", "HEAD", "-k", "new")
    assert (broken.code, "not valid TOML" in broken.only["reason"]) == (3, True)
    scripted.append("perfsuite.toml", pasted(broken.output))
    assert scripted.perfsuite("compare", "HEAD", "-k", "new").code == 0


def test_a_base_that_gets_by_without_a_generated_file_is_not_trusted(scripted):
    fallback = "import importlib.util as u; u.find_spec('api_pb2') and __import__('api_pb2'); "
    naps(scripted, a=fallback + FAST)
    for name, text in {".gitignore": "api_pb2.py", "api_pb2.py": "", "api.proto": "1"}.items():
        scripted.write(name, text)
    scripted.commit()
    scripted.write("api.proto", "2")
    outcome = scripted.perfsuite("compare", "main")
    assert (outcome.code, "defaults.build" in outcome.only["reason"]) == (3, True)


def test_waivers_of_several_merges_are_listed_and_bisect_ignores_them(scripted):
    naps(scripted, a=FAST)
    commits = [scripted.commit()]
    for old, new, reason in (("0.01", "0.03", "first"), ("0.03", "0.09", "second")):
        scripted.edit("bench.py", old, new)
        scripted.append("perfsuite.toml", waiver("a-plain", up_to="400%", reason=reason))
        commits.append(scripted.commit())
    outcome = scripted.perfsuite("compare", commits[0], "HEAD")
    used = {each["reason"]: each["waiver"]["commit"] for each in outcome.only["accepted"]}
    assert (outcome.code, used) == (0, {"first": commits[1], "second": commits[2]})
    assert scripted.perfsuite("bisect", commits[0], "HEAD").document["commit"] in commits[1:]


def test_bisect_finds_a_change_of_the_matrix_alone(scripted):
    scripted.write("bench.py", NAPS + f"def fast(): {FAST}\ndef slow(): {SLOW}")
    commits = [scripted.commit()]  # from before the matrix
    for factory in ("fast", "fast", "slow", "fast"):
        matrix(scripted, workload("a", f"bench:{factory}"))
        commits.append(scripted.commit())
    assert scripted.perfsuite("bisect", commits[0], commits[3]).document["commit"] == commits[3]


def test_a_rename_without_was_fails_in_shards_too_and_says_how_to_mend_it(scripted):
    naps(scripted, old=FAST)
    scripted.commit()
    scripted.edit("bench.py", FAST, SLOW)
    matrix(scripted, workload("new", "bench:old"))
    shards = [scripted.root.parent / f"{index}.json" for index in (1, 2)]
    for index, path in enumerate(shards, 1):
        assert scripted.perfsuite("compare", "main", "--shard", f"{index}/2").code == 0
        scripted.json.rename(path)
    for outcome in (
        scripted.perfsuite("merge", *shards),
        scripted.perfsuite("compare", "main", "-k", "new"),
    ):
        assert (outcome.code, 'was = "old"' in outcome.output) == (3, True), outcome.output
    scripted.append("perfsuite.toml", pasted(outcome.output))
    assert scripted.perfsuite("compare", "main", "-k", "new").code == 0


@pytest.mark.slow
def test_a_rename_without_was_fails_under_pytest_too(project):
    naps(project, old=FAST)
    project.write("test_perf.py", PERF_TEST)
    project.commit()
    project.edit("bench.py", FAST, SLOW)
    matrix(project, workload("new", "bench:old"))
    for workers in ([], ["-n", "2"]):
        outcome = project.pytest("--perf-compare=main", *workers)
        assert (outcome.code, 'was = "old"' in outcome.output) == (1, True), outcome.output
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


def test_resuming_with_another_gate_judges_decided_cases_again(scripted):
    naps(scripted, a=FAST)
    scripted.commit()
    scripted.edit("bench.py", FAST, "return nap(0.01, 2)")
    scripted.append(
        "bench.py", "import os\ndef b():\n    if os.getenv('STOP'): raise KeyboardInterrupt"
    )
    scripted.append("bench.py", f"    {FAST}")
    scripted.append("perfsuite.toml", workload("b", "bench:b"))
    stopped = scripted.perfsuite("compare", "main", env={"STOP": "1"})
    assert (stopped.code, "load_time" in stopped.cases["a-plain"]["metrics"]) == (130, False)
    resumed = scripted.perfsuite("compare", "main", "--resume", "--gate", "load_time")
    assert "load_time" in resumed.cases["a-plain"]["metrics"]


def test_making_an_engine_optional_is_accepted_and_making_it_required_is_not(scripted):
    naps(scripted, a="from perfsuite import errors; raise errors.EngineUnavailableError('gone')")
    scripted.commit()
    scripted.edit("perfsuite.toml", PLAIN_ENGINE, PLAIN_ENGINE + "optional = true\n")
    assert verdicts(scripted.perfsuite("compare", "main")) == {"a": "accepted"}
    scripted.commit()
    scripted.edit("perfsuite.toml", "optional = true", "")
    scripted.edit("perfsuite.toml", "50%", "60%")
    assert verdicts(scripted.perfsuite("compare", "main")) == {"a": "error"}


def test_removing_the_last_case_needs_a_waiver(scripted):
    naps(scripted, a=FAST)
    scripted.commit()
    scripted.matrix("")
    failed = scripted.perfsuite("compare", "main")
    scripted.append("perfsuite.toml", pasted(failed.output))
    assert (failed.code, scripted.perfsuite("compare", "main").code) == (3, 0)
