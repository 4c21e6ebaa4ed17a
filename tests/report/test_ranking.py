import pytest

from perfsuite.report.ranking import ranking_markdown, ranking_text
from perfsuite.results.ranking import Candidate, RankedJob

JOB = "conv3d 320x1280x104x158x8x3x3x3"
UNITS = {"latency": "s", "peak_rss": "B", "cosine": ""}


def candidate(name, standing, seconds, **more):
    figures = {"latency": seconds, "peak_rss": 160 * 2**20, "cosine": 0.99871}
    return Candidate(id=name, engine=name, name=name, standing=standing, figures=figures, **more)


def job(second="behind", name=JOB, **more):
    candidates = [
        candidate("ggml-direct", "winner", 0.01, ratio=0.5, interval=(0.491, 0.512)),
        candidate("ggml-im2col", second, 0.02, ratio=1),
    ]
    figures = {"metric": "latency", "time": "latency", "memory": "peak_rss", "quality": "cosine"}
    return RankedJob(name=name, units=UNITS, candidates=candidates, **figures | more)


@pytest.mark.parametrize("width", [80, 120])
def test_a_shape_and_its_figures_stay_whole(width):
    table = ranking_text([job(), job()], width=width).split("\n\n")[0].splitlines()
    assert max(map(len, table)) <= width
    first = "ggml-direct winner 10.0 ms 160 MiB 0.99871 0.5 (0.491-0.512)"
    second = "ggml-im2col behind 20.0 ms 160 MiB 0.99871 1"
    assert " ".join(table[1:]).split() == f"{JOB} {first} {second}".split() * 2


def test_it_says_who_won_or_that_they_tie():
    assert "ggml-direct wins by latency, with 10.0 ms" in ranking_text([job()], width=80)
    tie = ranking_text([job("winner", are_outputs_checked=False)], width=80)
    assert "ggml-direct and ggml-im2col cannot be told apart" in tie
    assert "No outputs were checked" in tie


def test_a_users_names_stay_text_in_markdown():
    text = ranking_markdown([job(name="a|b <i>", block='engine = "```"')])
    assert r"| a\|b \<i\> |" in text
    assert '````text\nengine = "```"\n````' in text
