import pytest

from perfsuite.report.ranking import ranking_text
from perfsuite.results.comparison import CaseComparison, Change
from perfsuite.results.records import CaseResult, MetricSamples

JOB = "conv3d 320x1280x104x158x8x3x3x3"
FIGURES = ["20.0", "ms", "160", "MiB", "10.0", "ms", "160", "MiB", "0.5", "(0.491-0.512)"]


def ranked():
    def side(engine, seconds):
        metrics = {
            "latency": MetricSamples(unit="s", samples=[[seconds]]),
            "peak_rss": MetricSamples(unit="B", samples=[[160 * 2**20]]),
        }
        return CaseResult(id=engine, workload="conv3d", engine=engine, status="ok", metrics=metrics)

    return CaseComparison(
        id="conv3d-ggml-direct",
        workload="conv3d",
        engine="ggml-direct",
        params={"shape": [320, 1280, 104, 158, 8, 3, 3, 3]},
        verdict="improved",
        metrics={"latency": Change(verdict="improved", ratio=0.5, low=0.491, high=0.512)},
        base=side("ggml-im2col", 0.02),
        head=side("ggml-direct", 0.01),
    )


@pytest.mark.parametrize(("width", "lines_for_a_job"), [(80, 2), (120, 1)])
def test_a_shape_and_its_figures_stay_whole(width, lines_for_a_job):
    lines = ranking_text([ranked(), ranked()], width=width).splitlines()
    assert len(lines) == 1 + 2 * lines_for_a_job
    assert max(map(len, lines)) <= width
    assert " ".join(lines[1:]).split() == [*JOB.split(), *FIGURES] * 2


def test_streams_stand_side_by_side_with_their_parts():
    def streamed(result, engine):
        parts = {"time_to_first_token": ("s", 0.3), "tokens_per_second": ("1/s", 25)}
        more = {k: MetricSamples(unit=unit, samples=[[n]]) for k, (unit, n) in parts.items()}
        return result.model_copy(update={"engine": engine, "metrics": result.metrics | more})

    case = ranked()
    sides = [{"base": streamed(case.base, "a"), "head": streamed(case.head, e)} for e in "bc"]
    text = ranking_text([case.model_copy(update=each) for each in sides], width=200)
    rows = [line.removeprefix(JOB).split()[:5] for line in text.splitlines()[1:]]
    assert rows == [[engine, "300", "ms", "-", "25.0/s"] for engine in "abc"]


def test_a_rates_ratio_reads_as_a_times_does_and_is_named():
    twice = Change(verdict="improved", ratio=2, low=1.6, high=2.5, unit="1/s")
    text = ranking_text([ranked().model_copy(update={"metrics": {"throughput": twice}})], width=200)
    assert text.endswith("0.5 (0.4-0.625) 1/throughput")
