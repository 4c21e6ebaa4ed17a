"""`history` on the comparisons of one merge after another."""

import pytest
from support.project import GATE, naps, waiver


def merges(project, *milliseconds, more=None):
    """Compare each commit with the one before. Give the commits and the files."""
    commits, files = [], []
    for number, each in enumerate(milliseconds):
        naps(project, a=f"return nap({each / 1000})", b="return nap(0.01)", defaults=GATE)
        project.append("perfsuite.toml", (more or {}).get(number, ""))
        commits.append(project.commit())
        if number:
            assert project.perfsuite("compare", "HEAD~1", "HEAD").code == 0
            files.append(project.json.rename(project.json.with_name(f"{number}.json")))
    return commits, files


def trend(outcome, case="a-plain"):
    return next(each for each in outcome.document["trends"] if each["id"] == case)


def test_merges_that_each_pass_fail_together_whatever_the_order_of_their_files(scripted):
    commits, files = merges(scripted, 10, 12, 16, 19)
    outcome = scripted.perfsuite("history", "--check", *reversed(files))
    assert (outcome.code, trend(outcome)["ratio"]) == (1, pytest.approx(1.9, rel=0.03))
    assert [each["verdict"] for each in outcome.document["trends"]] == ["creep", "steady"]
    assert [each["commit"] for each in outcome.document["merges"]] == commits
    assert trend(outcome)["largest"][0]["merge"] == 2
    assert commits[2][:8] in outcome.output
    assert scripted.perfsuite("history", *files).code == 0
    assert scripted.perfsuite("history", "--check", "-k", "b", *files).code == 0

    scripted.git("tag", "-a", "-m", "release", "v2.0", commits[2])
    released = scripted.perfsuite("history", "--check", *files)
    assert (released.code, trend(released)["since"]) == (0, 2)
    assert "v2.0" in released.output


def test_a_release_ends_the_creep_of_a_case_that_is_gone(scripted):
    _, files = merges(scripted, 10, 14, 19)
    naps(scripted, b="return nap(0.01)")
    scripted.commit()
    scripted.perfsuite("compare", "HEAD~1", "HEAD")
    files.append(scripted.json.rename(scripted.json.with_name("last.json")))
    assert scripted.perfsuite("history", "--check", *files).code == 1
    scripted.git("tag", "v1")
    assert scripted.perfsuite("history", "--check", *files).code == 0


def test_what_was_accepted_is_shown_and_not_counted(scripted):
    _, files = merges(scripted, 10, 30, 31, more={1: waiver("a", up_to="300%", reason="<b>why")})
    outcome = scripted.perfsuite("history", "--check", *files, "--html", "page.html")
    assert (outcome.code, trend(outcome)["waivers"]) == (0, [[1, "<b>why"]])
    assert "<b>why" not in (scripted.root / "page.html").read_text()


def test_a_missing_comparison_asks_for_a_direct_one(scripted):
    commits, files = merges(scripted, 10, 10, 10, 10)
    outcome = scripted.perfsuite("history", "--check", files[0], files[2])
    assert (trend(outcome)["verdict"], trend(outcome)["gaps"]) == ("unsure", 1)
    assert f"perfsuite compare {commits[0][:8]} HEAD" in outcome.output


def test_check_refuses_a_file_that_is_no_comparison(scripted):
    _, files = merges(scripted, 10, 10)
    outcome = scripted.perfsuite("history", "--check", *files, scripted.write("cut.json", "{"))
    assert (outcome.code, "cut.json" in outcome.output) == (2, True)
