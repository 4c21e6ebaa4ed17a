"""Waivers, the ceiling, and what is judged of a comparison as a whole."""

import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfsuite.matrix.load import waivers_in
from perfsuite.matrix.waivers import as_stored, naming, new_waivers
from perfsuite.measuring.shards import merge
from perfsuite.report.accepting import paste_lines
from perfsuite.report.annotations import annotations
from perfsuite.report.comment import comment
from perfsuite.report.content import Content
from perfsuite.report.page import page
from perfsuite.results.comparison import Change, Comparison
from perfsuite.results.records import CaseResult, Shard, StoredWaiver
from perfsuite.verdict.cases import by_changes, conclude, without_both
from perfsuite.verdict.exit_codes import case_exit_code, compare_exit_code
from perfsuite.verdict.whole import judge_whole

SIDES = {"base": {"ref": "main"}, "head": {"ref": "."}}


def result(name="a-e", status="ok"):
    reason = None if status == "ok" else "it broke"
    return CaseResult(
        id=name, workload="w", engine="e", fingerprint="f", status=status, reason=reason
    )


def change(ratio, verdict="regressed", unit="s", **more):
    usual = {"threshold": 0.02, "ceiling": 0.1, "bound": ratio}
    return Change(verdict=verdict, ratio=ratio, unit=unit, **usual | more)


def waiver(metric="latency", up_to=None, **more):
    return StoredWaiver(**{"cases": "a", "metric": metric, "up_to": up_to, "reason": "why"} | more)


def judged(*waivers, name="a-e", head="ok", **changes):
    verdict = by_changes(changes, waivers, 5, ended="time ran out")
    return conclude(result(name), result(name, head), *verdict, waivers=waivers, metrics=changes)


def one_sided(base, head, *waivers):
    return conclude(base, head, *without_both(base, head), waivers=waivers)


def outcome(case, strict=False):
    return case.verdict, case_exit_code(case, strict=strict)


def test_a_waiver_covers_one_cost_up_to_its_limit():
    slower = {"latency": change(1.14), "throughput": change(1 / 1.14, unit="1/s")}
    assert outcome(judged(waiver(up_to=0.15), **slower)) == ("accepted", 0)
    assert outcome(judged(waiver("throughput", 0.15), **slower)) == ("accepted", 0)
    assert outcome(judged(waiver(up_to=0.13), **slower)) == ("regressed", 1)
    assert outcome(judged(waiver("peak_rss", 9), **slower)) == ("regressed", 1)
    assert outcome(judged(waiver("outputs"), waiver("comparison"), **slower)) == ("regressed", 1)
    assert outcome(judged(waiver(up_to=0.15), head="failed", **slower)) == ("regressed", 1)
    bigger = judged(waiver(up_to=0.15), **slower, peak_rss=change(2, unit="B"))
    assert (*outcome(bigger), bigger.reason) == ("regressed", 1, "peak_rss +100.0%")
    assert outcome(judged(waiver(up_to=9), latency=change(1, "unchanged"))) == ("unchanged", 0)


def test_waivers_add_up_only_across_commits():
    both = {"latency": change(1.3)}
    assert judged(waiver(up_to=0.15), waiver(up_to=0.16), **both).verdict == "regressed"
    merges = judged(waiver(up_to=0.15, commit="1"), waiver(up_to=0.16, commit="2"), **both)
    assert (merges.verdict, [a.waiver.commit for a in merges.accepted]) == ("accepted", ["1", "2"])


def test_only_an_entry_that_the_base_lacks_counts():
    old, reflowed = waiver(up_to=0.1, reason="a b"), waiver(up_to=0.1, reason="a\n b")
    assert new_waivers([old], [reflowed]) == []
    assert new_waivers([old], [old, old, waiver(up_to=0.2)]) == [old, waiver(up_to=0.2)]


@pytest.mark.parametrize(
    ("undecided", "code"),
    [
        (change(1.03, "inconclusive", bound=1.09), 0),
        (change(1.00, "inconclusive", bound=1.11), 4),
        (change(1.05, "inconclusive", bound=1.08), 4),  # The same margin rules out no change.
        (change(1.03, "inconclusive", bound=1.09, log_ratios=[0.021, 0.03, 0.04]), 4),
        (change(1.03, "inconclusive", bound=1.09, log_ratios=[0.019, 0.03, 0.04]), 0),
        (change(0.99, "inconclusive", "1/s", bound=0.92), 0),
        (change(0.99, "inconclusive", "1/s", bound=0.9), 4),
    ],
)
def test_the_ceiling(undecided, code):
    assert outcome(judged(latency=undecided)) == ("inconclusive", code)
    waived = judged(waiver(up_to=0.5), latency=undecided)
    assert outcome(waived) == ("accepted" if code else "inconclusive", 0)
    assert outcome(waived, strict=True)[1] == 4


@pytest.mark.parametrize("bound", [None, 1.7])
def test_no_waiver_covers_or_is_offered_for_what_may_be_far_worse_than_it_allows(bound):
    unknown = change(1.4 if bound is None else 1, "inconclusive", bound=bound)
    assert outcome(judged(waiver(up_to=0.5), latency=unknown)) == ("inconclusive", 4)
    assert paste_lines(Comparison(cases=[judged(latency=unknown)], **SIDES)) == ""


def test_one_cause_is_offered_one_waiver():
    follower = change(9, explained_by="latency")
    cases = [
        judged(name=name, latency=change(ratio), cpu_time=follower, latency_p99=follower)
        for name, ratio in (("a-e", 1.5), ("b-e", 2))
    ]
    (offered,) = as_stored(waivers_in(paste_lines(Comparison(cases=cases, **SIDES))))
    for case in cases:
        assert outcome(judged(*naming([offered], [case.id]), **case.metrics)) == ("accepted", 0)


def test_only_the_bases_failure_can_be_accepted():
    broken, mending = result(status="error"), waiver("comparison")
    assert outcome(one_sided(broken, result())) == ("error", 3)
    assert outcome(one_sided(result(status="skipped"), result())) == ("error", 3)
    assert outcome(one_sided(broken, result(), mending)) == ("accepted", 0)
    assert outcome(one_sided(result(), broken, mending)) == ("error", 3)
    assert outcome(one_sided(broken, broken, mending)) == ("error", 3)


def whole(*cases, **more):
    comparison = judge_whole(Comparison(cases=cases, **more))
    return [case.verdict for case in comparison.cases], compare_exit_code(comparison, strict=False)


ADDED, REMOVED = one_sided(None, result("new-e")), one_sided(result("old-e"), None)
SAME = judged(latency=change(1, "unchanged"))


def test_a_selection_of_the_bases_of_which_nothing_was_compared_fails():
    skipped = one_sided(*[result(status="skipped")] * 2)
    assert whole(ADDED) == (["added"], 0)
    assert whole(ADDED, REMOVED)[1] == whole(ADDED, skipped)[1] == 3
    assert whole(ADDED, REMOVED, SAME) == (["added", "removed", "unchanged"], 0)
    named = one_sided(result("old-e"), None, waiver("comparison"))
    assert whole(ADDED, named) == (["added", "accepted"], 0)
    assert whole(SAME, named) == (["unchanged", "removed"], 0)


def test_shards_are_judged_once_merged():
    def shard(index, *cases):
        part = Shard(index=index, count=2, of=[ADDED.id])
        return judge_whole(Comparison(cases=cases, shard=part, gate=["energy"]))

    parts = {"1.json": shard(1, REMOVED), "2.json": shard(2, ADDED)}
    assert [compare_exit_code(part, strict=False) for part in parts.values()] == [0, 0]
    merged, _ = merge(parts)
    assert (compare_exit_code(merged, strict=False), len(merged.errors)) == (3, 2)


def test_a_gated_metric_that_nothing_has_fails():
    assert (whole(SAME, gate=["energy"])[1], whole(SAME, gate=["latency"])[1]) == (3, 0)


@given(st.floats(1.03, 500), st.floats(1.03, 500))
def test_the_offered_lines_accept_that_case_and_no_other(time, memory):
    changes = {"throughput": change(1 / time, unit="1/s"), "peak_rss": change(memory, unit="B")}
    longer = judged(name="a-e-n_16", latency=change(1, "unchanged"))
    lines = paste_lines(Comparison(cases=[judged(name="a-e-n_1", **changes), longer], **SIDES))
    offered = as_stored(waivers_in(lines))
    assert len(offered) == len(tomllib.loads(lines)["accept"]) == 2
    assert outcome(judged(*naming(offered, ["a-e-n_1"]), **changes)) == ("accepted", 0)
    assert naming(offered, [longer.id]) == []


def test_every_report_shows_what_was_accepted_and_keeps_its_reason_as_text():
    accepted = judged(waiver(up_to=0.5, reason="<b>more</b>"), latency=change(1.4))
    failed = judged(name="b-e", latency=change(2))
    content = Content(Comparison(cases=[SAME, accepted, failed], errors=["a <gap>"], **SIDES))
    for text in (content.text(width=200), comment(content), page(content)):
        assert "1 regressed, 1 accepted, 1 unchanged" in text
        assert "accepted up to 50%" in text
        assert "[[accept]]" in text
        assert "gap" in text
    assert "<b>more" not in comment(content) + page(content)
    assert [line.split()[0] for line in annotations(content)] == ["::error", "::error", "::notice"]
