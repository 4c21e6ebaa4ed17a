"""Stock asv, with the files that `perfsuite init` writes."""

import json
import os
import re

import pytest
from support.project import GATE, QUICK, naps, pasted

pytestmark = pytest.mark.engines

FAST, SLOW = "return nap(0.02)", "return nap(0.06)"


@pytest.fixture
def asv(project, tmp_path):
    naps(project, same=FAST, slower=FAST)
    assert project.finish(project.start("perfsuite", "init")).code == 0
    project.commit()
    project.git("checkout", "-qb", "work")
    home = {"HOME": str(tmp_path)}  # with no machine file
    return lambda *arguments: project.finish(project.start("asv", *arguments, env=home))


def stored(project, commit):
    (path,) = project.root.glob(f".asv/results/*/{commit[:8]}-*.json")
    document = json.loads(path.read_text())
    columns = document["result_columns"]
    return {
        name: dict(zip(columns, row, strict=False)) for name, row in document["results"].items()
    }


def test_continuous_follows_our_verdict_and_accepts_a_new_case(project, asv):
    naps(project, same=FAST, slower=FAST, new=FAST)
    project.commit()
    passed = asv("continuous", "main", "HEAD")
    assert passed.code == 0, passed.output
    naps(project, same=FAST, slower=SLOW)
    head = project.commit()
    failed = asv("continuous", "main", "HEAD")
    assert (failed.code, "PERFORMANCE DECREASED" in failed.output) == (1, True), failed.output
    results = stored(project, head)
    (ratio,) = results["slower_plain.track_verdict"]["result"]
    shown = re.search(r"latency .* \+([\d.]+)% +\+", failed.output)[1]
    assert ratio == pytest.approx(1 + float(shown) / 100, abs=0.01)
    assert min(results["slower_plain.track_latency"]["samples"][0]) >= 0.06
    assert project.git("status", "--porcelain") == ""


def test_continuous_fails_on_a_verdict_that_asvs_own_factor_would_pass():
    from asv.commands import compare

    from perfsuite.asv_plugin.environment import _let_any_verdict_count

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compare, "_is_result_better", compare._is_result_better)
        _let_any_verdict_count()
        assert compare._is_result_better(1.0, 1.03, (None, None), (None, None), 1.1)
        assert not compare._is_result_better(2.0, 2.06, (None, None), (None, None), 1.1)


def test_continuous_fails_on_a_wrong_output_and_on_a_case_that_stops_running(project, asv):
    naps(project, same="return nap(0.02, 2)")
    project.commit()
    assert asv("continuous", "main", "HEAD").code == 1
    naps(project, same="import an_engine")
    project.commit()
    outcome = asv("continuous", "main", "HEAD")
    assert (outcome.code, "an_engine" in outcome.output) == (2, True)


@pytest.mark.slow
def test_continuous_runs_each_commits_own_matrix_and_takes_waivers(project, asv):
    project.append("bench.py", f"def slow(): {SLOW}")
    project.edit("perfsuite.toml", "bench:slower", "bench:slow")
    project.commit()
    failed = asv("continuous", "main", "HEAD")
    assert failed.code == 1, failed.output
    project.git("checkout", "-q", "main")
    assert asv("continuous", "main", "work").code == 1, "whatever is checked out"
    project.git("checkout", "-q", "work")
    project.append("perfsuite.toml", pasted(failed.output))
    project.commit()
    passed = asv("continuous", "main", "HEAD")
    assert (passed.code, "1 accepted" in passed.output) == (0, True), passed.output


@pytest.mark.slow
def test_continuous_fails_where_the_base_was_not_compared(project, asv):
    naps(project, renamed=SLOW)
    project.commit()
    outcome = asv("continuous", "main", "HEAD")
    assert (outcome.code, "none of them was compared" in outcome.output) == (2, True)
    naps(project, renamed="import absent")
    project.commit()
    naps(project, renamed=SLOW)
    project.commit()
    outcome = asv("continuous", "HEAD~1", "HEAD")
    assert (outcome.code, "does not run on the base" in outcome.output) == (2, True)


def test_run_loads_once_a_round_and_publishes(project, asv):
    log = project.root.parent / "loads"
    defaults = QUICK.replace("launches = 1", "launches = 6")
    naps(project, same=f"open({str(log)!r}, 'a').write('x'); {FAST}", defaults=defaults)
    head = project.commit()
    outcome = asv("run", "--record-samples", "HEAD^!")
    assert outcome.code == 0, outcome.output
    results = stored(project, head)
    assert log.read_text() == "x" * 7, "six samples a side could never be told apart"
    assert len(results["same_plain.track_peak_rss"]["samples"][0]) == 7
    assert 0.02 <= results["same_plain.track_seconds_per_item"]["result"][0] < 10
    assert asv("publish").code == 0
    assert list(project.root.glob(".asv/html/graphs/summary/same_plain.track_latency.json"))


def test_find_names_the_commit_even_when_asv_installs_in_parallel(project, asv):
    commits = []
    for body in (FAST, FAST, "return nap(0.1)", "return nap(0.1)"):
        naps(project, slower=body)
        commits.append(project.commit())
    outcome = asv("find", "main..HEAD", "slower_plain.track_latency")
    assert commits[2][:8] in outcome.output.rpartition("Greatest regression found")[2]
    assert asv("run", "--parallel", "2", "HEAD~3..HEAD~1").code == 0
    fast, slow = (stored(project, c)["slower_plain.track_latency"]["result"] for c in commits[1:3])
    assert slow[0] > 2 * fast[0]


def test_editing_a_case_resets_only_its_version(project, asv):
    def versions():
        assert asv("run", "--bench", "just-discover").code == 0
        listed = json.loads((project.root / ".asv/results/benchmarks.json").read_text())
        return [listed[f"{name}_plain.track_latency"]["version"] for name in ("same", "slower")]

    before = versions()
    matrix = project.root / "perfsuite.toml"
    matrix.write_text(matrix.read_text().replace('"bench:slower"', '"bench:slower"\nseed = 1'))
    assert [old == new for old, new in zip(before, versions(), strict=True)] == [True, False]


def test_mistakes_are_named(project, asv):
    assert "Did you mean 'main'" in asv("continuous", "mian", "HEAD").output
    project.matrix("treshold = 1", defaults=GATE)
    assert "Did you mean 'threshold'" in asv("run").output


def test_run_tracks_a_generators_two_parts(project, asv):
    naps(project, stream="return lambda: (nap(0.02)() for _ in range(3))", defaults=QUICK)
    head = project.commit()
    outcome = asv("run", "--quick", "-b", "token", "HEAD^!")
    assert outcome.code == 0, outcome.output
    for name in ("time_to_first_token", "time_per_token"):
        assert stored(project, head)[f"stream_plain.track_{name}"]["result"][0] >= 0.02


def test_cpu_affinity_reaches_the_workers(project, asv):
    core = min(os.sched_getaffinity(0))
    naps(project, a=f"import os; assert os.sched_getaffinity(0) == {{{core}}}; return nap(0.002)")
    commit = project.commit()
    outcome = asv("run", "HEAD^!", "--cpu-affinity", str(core), "-b", "track_latency$")
    assert stored(project, commit)["a_plain.track_latency"]["result"][0], outcome.output
