"""The real race, scheduler and judge, on a scripted launcher."""

import math
import random
from collections import Counter

import pytest
from support.project import GATE, NAPS
from support.scripted import MIB, Process, ScriptedLauncher, steady

from perfsuite import load_matrix
from perfsuite.environments.side import SideSetup
from perfsuite.errors import CaseError, UsageError
from perfsuite.investigating.ranking.jobs import contests
from perfsuite.investigating.ranking.ranking import Ranking
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.check import RETURNS_NOTHING
from perfsuite.results.records import CaseResult
from perfsuite.verdict.exit_codes import rank_exit_code


def name_of(case):
    return case.workload.options["factory"].removeprefix("bench:")


def matrix_of(project, names, block=""):
    factories = [f"bench:{name}" for name in names]
    project.matrix(
        'engines.e.kind = "python"\nworkloads.w = { kind = "python", factory = "bench:x" }\n'
        f'[[matrix]]\nworkload = "w"\nengine = "e"\nvary.factory = {factories}\n{block}',
        defaults="",
    )
    return load_matrix(project.root / "perfsuite.toml")


class Raced:
    def __init__(self, bench, matrix, scripts, *, by=None, checks=None, seed=0, selected=None):
        def check(case):
            status, reason = (checks or {}).get(name_of(case), ("ok", None))
            return CaseResult(**case.identity(), status=status, reason=reason)

        side, cases = SideSetup.of(matrix), selected or matrix.cases
        ranking = Ranking(contests(cases, by), lambda case: CaseOnSide(case, side, bench.host))
        self.launcher = ScriptedLauncher(lambda s: scripts[name_of(s.case)](s), seed=seed)
        ranking.run(check, self.launcher)
        self.record = ranking.record(complete=True)
        self.code, self.job = rank_exit_code(self.record), self.record.jobs[0]
        self.candidates = {e.name.rpartition(":")[2]: e for e in self.job.candidates}
        self.standings = {name: each.standing for name, each in self.candidates.items()}
        self.winners = [name for name, each in self.standings.items() if each == "winner"]
        sides = (side for each in self.launcher.history for side in each.sides)
        self.launches = Counter(name_of(side.case) for side in sides)


@pytest.fixture
def race(bench, project):
    def run(scripts, block="", **how):
        return Raced(bench, matrix_of(project, scripts, block), scripts, **how)

    return run


def broken(side):
    raise CaseError("no such operator")


def test_the_quickest_that_is_right_wins_and_the_others_do_not_fail_it(race):
    scripts = {"plain": steady(0.012), "tuned": steady(0.006), "wrong": steady(0.002)}
    found = race(scripts | {"crash": broken}, checks={"wrong": ("failed", "it differs")})
    assert found.standings == {
        "tuned": "winner",
        "plain": "behind",
        "wrong": "wrong",
        "crash": "error",
    }
    assert (found.code, found.launches["wrong"]) == (0, 0)
    assert found.record.winners == ["w-e-factory_bench.tuned"]
    assert 'vary.factory = ["bench:tuned"]' in found.job.block
    assert found.candidates["tuned"].ratio == pytest.approx(0.5)


def test_one_that_is_far_behind_is_dropped_after_its_heat_and_a_close_one_is_not(race):
    found = race(
        {"a": steady(0.03), "far": steady(0.02), "near": steady(0.0108), "b": steady(0.01)}
    )
    assert (found.winners, found.launches["far"]) == (["b"], 3)
    assert found.launches["near"] > 3
    assert "in turns with the winner, latency +8.0%" in found.candidates["near"].reason


def test_the_winners_figure_is_not_the_luck_that_chose_it(race):
    launches = iter(range(100))
    lucky = lambda side: steady(0.002 if next(launches) < 3 else 0.005)(side)  # noqa: E731
    winner = race({"plain": steady(0.010), "lucky": lucky}).candidates["lucky"]
    assert (winner.standing, winner.figures["latency"]) == ("winner", pytest.approx(0.005))


def test_a_lead_that_new_trials_do_not_bear_out_is_no_win(race):
    launches = iter(range(100))
    lucky = lambda side: steady(0.002 if next(launches) < 3 else 0.011)(side)  # noqa: E731
    assert race({"plain": steady(0.010), "lucky": lucky}).winners == ["plain"]


def test_a_leader_that_is_beaten_in_a_duel_gives_way(race):
    launches = iter(range(100))
    lucky = lambda side: steady(0.009 if next(launches) < 3 else 0.012)(side)  # noqa: E731
    assert race({"plain": steady(0.03), "lucky": lucky, "best": steady(0.01)}).winners == ["best"]


def test_when_the_leader_fails_late_those_behind_it_are_back_in(race):
    launches = iter(range(100))
    flaky = lambda side: steady(0.001)(side) if next(launches) < 3 else broken(side)  # noqa: E731
    found = race({"plain": steady(0.02), "flaky": flaky, "sound": steady(0.01)})
    assert (found.winners, found.standings["flaky"], found.code) == (["sound"], "error", 0)


def test_budgets_are_constraints_and_by_picks_the_metric(race):
    scripts = {
        "plain": steady(0.02, figures={"peak_rss": 100 * MIB}),
        "quick": steady(0.005, figures={"peak_rss": 900 * MIB}),
        "small": steady(0.04, figures={"peak_rss": 50 * MIB}),
        "poor": steady(0.03, figures={"peak_rss": 200 * MIB}),
    }
    assert race(scripts).winners == ["quick"]
    assert race(scripts, by="Peak-RSS").winners == ["small"]
    found = race(scripts, 'budget.peak_rss = "500MiB"')
    assert (found.winners, found.standings["quick"], found.code) == (["plain"], "over budget", 0)
    assert [name for name, each in found.candidates.items() if not each.is_unbeaten] == ["poor"]
    found = race(scripts, 'budget.latency = "1ms"')
    assert (found.winners, found.code) == ([], 1)
    with pytest.raises(UsageError, match="latency"):
        race(scripts, by="latnecy")


def test_without_a_reference_that_runs_there_is_no_winner(race):
    found = race({"plain": broken, "other": steady(0.01)})
    assert (found.winners, found.code) == ([], 3)


def test_the_reference_wins_with_a_figure_when_all_the_others_are_wrong(race):
    found = race({"a": steady(0.01), "b": steady(0.001)}, checks={"b": ("failed", "it differs")})
    assert (found.winners, found.code) == (["a"], 0)
    assert found.candidates["a"].figures["latency"] == pytest.approx(0.01)


def test_one_without_outputs_wins_only_where_the_reference_has_none_either(race):
    scripts, nothing = {"a": steady(0.01), "b": steady(0.002)}, ("error", RETURNS_NOTHING)
    found = race(scripts, checks={"b": nothing})
    assert (found.standings, found.job.are_outputs_checked) == (
        {"a": "winner", "b": "unchecked"},
        True,
    )
    found = race(scripts, checks={"a": nothing})
    assert (found.winners, found.job.are_outputs_checked) == (["b"], False)


def test_a_reference_that_is_not_selected_does_not_compete(bench, project):
    scripts = {"a": steady(0.001), "b": steady(0.01), "c": steady(0.02)}
    matrix = matrix_of(project, scripts)
    found = Raced(bench, matrix, scripts, selected=matrix.cases[1:])
    assert found.standings == {"b": "winner", "c": "behind", "a": "reference"}


def noisy(seconds, chance, *, modes):
    """Calls scatter by 5%, and processes by 1.5%. With `modes`, a third of them are 20% slower."""

    def start(side):
        own = seconds * math.exp(chance.gauss(0, 0.015))
        own *= 1.2 if modes and chance.random() < 1 / 3 else 1
        return Process(lambda _: own * math.exp(chance.gauss(0, 0.05)))

    return start


def simulated(bench, project, factors, seeds, *, modes):
    """Yield the factors of each race's winners. Every race has the candidates in another order."""
    names = [f"f{n}" for n in range(len(factors))]
    matrix = matrix_of(project, names, 'compare_time = "20s"')
    for seed in seeds:
        chance = random.Random(seed)
        drawn = dict(zip(names, chance.sample(factors, len(factors)), strict=True))
        scripts = {name: noisy(0.1 * each, chance, modes=modes) for name, each in drawn.items()}
        yield sorted(drawn[name] for name in Raced(bench, matrix, scripts, seed=seed).winners)


@pytest.mark.slow
@pytest.mark.parametrize("modes", [False, True])
def test_the_true_best_is_among_the_winners_99_times_in_100(bench, project, modes):
    races = list(simulated(bench, project, [1, 1.03, 1.1, 1.5, 3], range(100), modes=modes))
    assert sum(each[0] == 1 for each in races) >= 99
    assert sum(1.5 in each or 3 in each for each in races) <= (25 if modes else 0)
    assert modes or sum(1.1 in each for each in races) <= 5


@pytest.mark.parametrize("count", [5, pytest.param(100, marks=pytest.mark.slow)])
def test_equal_candidates_are_a_tie(bench, project, count):
    races = simulated(bench, project, [1, 1, 1, 2], range(count), modes=False)
    assert sum(each == [1, 1, 1] for each in races) >= 0.99 * count


TOP = '[engines.e]\nkind = "python"\n[workloads]\nw = { kind = "python", factory = "bench:make" }\n'
BATCHES = """
def make(batch):
    return nap(0.02 + 0.001 * batch, [1.0] * batch)
"""


@pytest.mark.engines
def test_by_throughput_batch_sizes_compete(project):
    project.write("bench.py", NAPS + BATCHES)
    project.matrix(
        TOP + '[[matrix]]\nworkload = "w"\nengine = "e"\nparams.batch = [1, 16]\n',
        defaults=GATE,
    )
    uncounted = project.perfsuite("rank", "--by", "throughput")
    assert (uncounted.code, 'items = "batch"' in uncounted.output) == (3, True), uncounted.output
    project.edit("perfsuite.toml", '"bench:make"', '"bench:make", items = "batch"')
    outcome = project.perfsuite("rank", "--by", "throughput")
    assert (outcome.code, outcome.document["winners"]) == (0, ["w-e-batch_16"]), outcome.output
    assert "params.batch = [16]" in outcome.output


def test_the_command_checks_races_and_prints_a_block_that_can_be_gated(project):
    bodies = {"slow": "0.08", "quick": "0.02", "off": "0.005, 2", "absent": "undefined"}
    project.write(
        "bench.py", NAPS + "".join(f"def {k}(): return nap({v})\n" for k, v in bodies.items())
    )
    block = (
        f'[[matrix]]\nworkload = "w"\nengine = "e"\nvary.factory = {[f"bench:{k}" for k in bodies]}'
    )
    project.matrix(TOP + block, defaults=GATE)
    outcome = project.perfsuite("rank", "--html", "page.html")
    assert (outcome.code, outcome.document["winners"]) == (0, ["w-e-factory_bench.quick"])
    (job,) = outcome.document["jobs"]
    assert [each["standing"] for each in job["candidates"]] == [
        "winner",
        "behind",
        "wrong",
        "error",
    ]
    assert "against e factory=bench:slow: output" in outcome.output
    assert "bench:quick wins" in (project.root / "page.html").read_text()
    stored = project.root / "ranking.json"
    stored.write_bytes(project.json.read_bytes())
    assert "bench:quick wins by latency" in project.command("report", str(stored)).output
    project.matrix(TOP + outcome.output[outcome.output.index("[[matrix]]") :], defaults=GATE)
    assert list(project.perfsuite("list").cases) == outcome.document["winners"]
