"""What a reviewer reads: before and after, whole ids, tracebacks, and how to repeat a failure."""

import json
import shlex

import pytest
from support.project import GATE, naps

from perfsuite.errors import ResultsError
from perfsuite.report.causes import cause_lines
from perfsuite.report.comment import comment
from perfsuite.report.content import Content
from perfsuite.report.page import page
from perfsuite.report.terminal import breakdown, render_table
from perfsuite.results.comparison import CaseComparison, Comparison
from perfsuite.results.read import read_any
from perfsuite.results.records import CaseResult, StoredWaiver
from perfsuite.verdict.cases import by_changes

LONG = "a_rather_long_workload_name-onnxruntime_cuda-batch_size_16-height_512"
DEEP = """
import json

def parse():
    return json.loads("[" * 5 + "?")

def a():
    try:
        parse()
    except ValueError as error:
        raise KeyError("```") from error
"""


def compared(name, verdict="regressed", reason=None, **changes):
    units = {"latency": ("s", 0.012), "peak_rss": ("B", 2**27), "load_time": ("s", 1)}
    named = {"id": name, "workload": "w", "engine": "e"}
    samples = {key: {"unit": unit, "samples": [[value]]} for key, (unit, value) in units.items()}
    metrics = {
        key: {"verdict": moved, "ratio": ratio, "low": ratio / 1.2, "high": ratio * 1.25}
        for key, (moved, ratio) in changes.items()
    }
    base = {**named, "status": "ok", "metrics": samples}
    return {**named, "verdict": verdict, "reason": reason, "metrics": metrics, "base": base}


def test_wide_and_combining_characters_keep_the_columns_straight():
    rows = [["模型", "a"], ["cafe\u0301", "b"], ["x", "c"]]
    lines = render_table(["case", "v"], rows, width=80).splitlines()
    assert lines == ["case  v", "模型  a", "cafe\u0301  b", "x     c"]


def test_a_row_has_before_and_after_for_latency_and_whatever_moved():
    steady = {"latency": ("unchanged", 1.0), "load_time": ("unchanged", 1.0)}
    cases = [
        compared(LONG, latency=("regressed", 1.671)),
        compared("grown", peak_rss=("regressed", 1.5), **steady),
    ]
    text = Content(Comparison(cases=cases)).text(width=80)
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert f"{LONG} regressed" in rows
    assert "latency 12.0 ms 20.1 ms +67.1% +39.3% to +109% -" in rows
    assert "peak_rss 128 MiB 192 MiB +50.0% +25.0% to +87.5%" in rows
    assert (text.count("latency"), "load_time" in text) == (2, False)
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("allowed", [None, 0.05])
def test_a_regressions_reason_is_shown_only_where_it_adds_to_the_table(allowed):
    case = CaseComparison(**compared("a", latency=("regressed", 1.5)))
    waivers = [StoredWaiver(cases="a", metric="latency", up_to=allowed, reason="r")]
    _, reason = by_changes(case.metrics, waivers if allowed else [], 9, ended="")
    content = Content(Comparison(cases=[case.model_copy(update={"reason": reason})]))
    assert (reason in content.text(width=200), reason in page(content)) == (bool(allowed),) * 2


@pytest.mark.parametrize(
    ("name", "said", "are_sizes"),
    [
        ("n=2", {"inputs_are": "samples"}, False),
        ("past-length=2", {"inputs_are": "sizes"}, True),
        ("n=2", {}, True),  # as earlier releases stored them
        ("n=2.npy", {}, False),
    ],
)
def test_a_case_says_whether_its_inputs_are_sizes_or_samples(name, said, are_sizes):
    details = {"by_input": {name: 0.5}, **said}
    result = CaseResult(id="a", workload="w", engine="e", status="ok", details=details)
    assert breakdown(result) == [f"a: {'' if are_sizes else 'the slowest are '}{name} 500 ms"]


def test_an_earlier_releases_shares_of_over_one_still_add_up_to_100_percent():
    causes = [{"name": name, "delta": 1, "share": 0.75} for name in "ab"]
    lines = cause_lines(CaseComparison(**compared("a"), causes=causes))
    assert [line.split()[0] for line in lines] == ["50%", "50%"]


def test_a_traceback_keeps_its_lines_and_the_users_frames(project):
    project.factories(DEEP, "a")
    reason = project.perfsuite("run").only["reason"]
    markdown = comment(Content(Comparison(cases=[compared("a", "error", reason)])))
    block = markdown.partition("````text\n")[2].partition("````")[0]
    lines = [line.strip() for line in block.splitlines()]
    assert {'File "bench.py", line 11, in a', 'File "bench.py", line 5, in parse'} < set(lines)
    assert "... 1 more frames" in lines


def test_the_last_line_repeats_the_failure_alone(scripted):
    naps(scripted, a="return nap(0.01)", ab="return nap(0.01)", xa="return nap(0.01)")
    scripted.commit()
    scripted.git("checkout", "-qb", "work")
    naps(scripted, a="return nap(0.04)", ab="return nap(0.01)", xa="return nap(0.01)")
    scripted.commit()
    output = scripted.perfsuite("compare", "main", "HEAD", "--threshold", "60%").output
    program, *words = shlex.split(output.splitlines()[-1])
    again = scripted.perfsuite(*words)
    assert (program, again.code, list(again.cases)) == ("perfsuite", 1, ["a-plain"])
    assert again.only["metrics"]["latency"]["threshold"] == 0.6


def test_a_changed_variable_is_the_likely_cause_and_its_value_stays_secret(project):
    code = "import os, time\ndef a(): return lambda: time.sleep(0.04 if os.getenv('KEY') else 0.01)"
    project.factories(code, "a", defaults=GATE)
    outcome = project.perfsuite("compare", ".", "--head-env", "KEY=s3cret", "--explain")
    assert outcome.only["explanation"]["suspects"] == ["the variable KEY"]
    assert (outcome.only["causes"][0]["touched"], "s3cret" in outcome.output) == ([], False)


@pytest.mark.parametrize(
    ("tool", "document"),
    [
        ("pytest-benchmark", {"machine_info": {}, "benchmarks": [], "version": "5"}),
        ("Google Benchmark", {"context": {}, "benchmarks": []}),
        ("asv", {"results": {}, "result_columns": [], "version": 2}),
        ("llama-bench", [{"n_prompt": 512, "avg_ts": 9.5}]),
    ],
)
def test_another_tools_results_are_named_with_an_example_that_is_valid(tmp_path, tool, document):
    path = tmp_path / "results.json"
    path.write_text(json.dumps(document))
    with pytest.raises(ResultsError, match=f"holds {tool}'s results.*docs/results.md") as refusal:
        read_any(path)
    path.write_text(str(refusal.value).splitlines()[-1])
    assert read_any(path).cases[0].figure("latency") == 0.021
