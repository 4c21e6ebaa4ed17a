import json
import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfsuite.base.text import decode_text
from perfsuite.engines.trtexec.log import parse

AT = "[03/04/2026-05:06:07]"
MODERN = f"""&&&& RUNNING TensorRT.trtexec [TensorRT v100300] # trtexec --onnx=a.onnx
{AT} [I] Average on 10 runs - GPU latency: 9 ms - Host latency: 9 ms (enqueue 9 ms)
{AT} [I] === Performance summary ===
{AT} [I] Throughput: 2.5e+06 qps
{AT} [I] Latency: min = 1 ms, mean = 1.5 ms, percentile(99.9%) = 2 ms
{AT} [I] End-to-End Host Latency: mean = 7 ms
{AT} [I] H2D Latency: mean = 0 ms
{AT} [W] * GPU compute time is unstable, with coefficient of variance = 3%.
{AT} [V] Throughput: 5 qps would be prose here.
&&&& PASSED TensorRT.trtexec [TensorRT v100300] # trtexec --onnx=a.onnx
"""
FIGURES = {
    "throughput_qps": 2.5e6,
    "latency_min_ms": 1,
    "latency_mean_ms": 1.5,
    "latency_p99.9_ms": 2,
    "end_to_end_mean_ms": 7,
    "h2d_mean_ms": 0,
}
SEVEN = f"""{AT} [I] Host Latency
{AT} [I] mean: 3 ms (end to end 9.25 ms)
{AT} [I] percentile: 5 ms at 99% (end to end 12 ms at 99%)
{AT} [I] throughput: 10 qps
{AT} [I] GPU Compute
{AT} [I] mean: 2 ms
{AT} [I] percentile: 4 ms at 99%
"""
SEVENS_FIGURES = {
    "latency_mean_ms": 3,
    "end_to_end_mean_ms": 9.25,
    "latency_p99_ms": 5,
    "end_to_end_p99_ms": 12,
    "throughput_qps": 10,
    "compute_mean_ms": 2,
    "compute_p99_ms": 4,
}
# A folder of real logs, each with a .json of the values that it holds.
REAL_LOGS = sorted(Path(os.environ.get("TRTEXEC_LOGS") or "none").glob("*.log"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_modern_log_however_it_was_saved(encoding):
    log = parse(decode_text(MODERN.replace("\n", "\r\n").encode(encoding)))
    assert (log.status, log.version, log.metrics) == ("passed", "10.3.0", FIGURES)
    assert log.warnings[0].startswith("GPU compute time is unstable")


def test_version_7_has_one_value_a_line_and_end_to_end_times_in_brackets():
    assert parse(SEVEN).metrics == SEVENS_FIGURES


@pytest.mark.parametrize(
    ("text", "figures"), [(MODERN, FIGURES), (SEVEN, SEVENS_FIGURES)], ids=["10", "7"]
)
def test_a_cut_off_log_invents_nothing(text, figures):
    for length in range(len(text)):
        log = parse(text[:length])
        assert log.metrics.items() <= figures.items()
        assert (log.status == "passed") == ("&&&& PASSED" in text[:length])


@given(st.text())
def test_any_text_is_read_without_a_figure(text):
    assert parse(text).metrics == {}


def test_a_failed_run_after_a_good_one_has_no_figures():
    log = parse(f"{MODERN}&&&& RUNNING x [TensorRT v8601]\n{AT} [E] Unknown option: --x\n")
    assert (log.status, log.version, log.metrics) == ("failed", "8.6.1", {})


@pytest.mark.parametrize("path", REAL_LOGS, ids=lambda path: path.name)
def test_real_logs(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    text = decode_text(path.read_bytes())
    log = parse(text)
    assert log.status == expected["status"]
    assert expected["metrics"].items() <= log.metrics.items()
    assert all(f"{value:g}" in text for value in log.metrics.values())
    fixed = "throughput_qps latency_mean_ms latency_median_ms compute_min_ms compute_mean_ms"
    fixed += " compute_median_ms h2d_mean_ms d2h_mean_ms"
    assert set(log.metrics) & set(fixed.split()) == set(expected["metrics"])
    bracketed = map(float, re.findall(r"ms(?: at \d+%)? \(end to end ([\d.]+) ms(?:\)| at)", text))
    assert set(bracketed) <= {ms for name, ms in log.metrics.items() if "end_to_end" in name}


def test_the_command(project):
    outcome = project.perfsuite("trtexec", "parse", project.write("a.log", MODERN))
    assert (outcome.code, json.loads(outcome.output)["metrics"]) == (0, FIGURES)
    assert project.perfsuite("trtexec", "parse", project.write("b.log", "")).code == 3
    assert project.perfsuite("trtexec", "parse", "missing.log").code == 2
