import json
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from support.models import save_graph
from support.project import GATE, PERF_TEST, naps

MODULE = """
import os, time, torch

class Nap(torch.nn.Module):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def forward(self, x):
        time.sleep(self.seconds)
        return x

def make():
    inner = torch.nn.Sequential(Nap(0.001), Nap(float(os.getenv("NAP", 0.001))))
    return torch.nn.Sequential(Nap(0.02), inner), torch.ones(2, 3)
"""


def one_case(project, engine, workload):
    block = '[[matrix]]\nworkload = "w"\nengine = "e"'
    project.matrix(f"[engines.e]\n{engine}\n[workloads.w]\n{workload}\n{block}", defaults=GATE)


def assert_traces_open(case):
    traces = [json.loads(Path(path).read_text()) for path in case["explanation"]["traces"]]
    assert len(traces) >= 2
    for trace in traces:
        events = trace["traceEvents"] if isinstance(trace, dict) else trace
        assert any(event.get("ph") == "X" and event["dur"] > 0 for event in events)


@pytest.mark.slow
def test_a_python_function_is_named(project):
    def version(seconds):
        code = "import time\ndef read(): time.sleep(0.02)\n"
        code += f"def parse(): time.sleep({seconds})\ndef a(): return lambda: [read(), parse(), 1]"
        project.factories(code, "a", defaults=GATE)

    version(0)
    project.write("test_perf.py", PERF_TEST)
    project.commit()
    version(0.05)
    outcome = project.perfsuite("compare", "main", "--explain")
    first = outcome.only["causes"][0]
    assert (first["name"], first["op"], first["share"] > 0.5) == ("bench.parse", "time.sleep", True)
    assert (first["file"], first["line"], first["touched"]) == ("bench.py", 3, [3])
    assert [cause["name"] for cause in outcome.only["causes"]] == ["bench.parse"]
    assert "is unexplained" in outcome.output
    assert_traces_open(outcome.only)
    assert project.git("status", "--porcelain") == "M bench.py"
    assert "bench.parse" in project.pytest("--perf-compare=main", "--perf-explain").output


@pytest.mark.engines
def test_an_annotation_has_the_path_from_the_top_of_the_repository(project):
    def version(seconds):
        code = f"import time\ndef parse(): time.sleep({seconds})\ndef a(): return parse"
        project.factories(code, "a", defaults=GATE)
        for name in ("bench.py", "perfsuite.toml"):
            (project.root / name).rename(project.write(f"service/{name}", ""))

    version(0.01)
    project.commit()
    version(0.05)
    arguments = ("--matrix", "service/perfsuite.toml", "--explain", "--json", "out.json")
    project.finish(project.start("perfsuite", "compare", "main", *arguments))
    annotated = project.finish(project.start("perfsuite", "report", "out.json", "--annotate"))
    assert "file=service/bench.py,line=2" in annotated.output


@pytest.mark.slow
def test_a_torch_module_is_named_and_its_parents_are_not(project):
    project.write("net.py", MODULE)
    one_case(project, 'kind = "torch"', 'kind = "python"\nfactory = "net:make"')
    case = project.perfsuite("compare", ".", "--head-env", "NAP=0.08", "--explain").only
    first, *others = case["causes"]
    assert (first["name"], first["op"], first["shapes"]) == ("1.1", "Nap", "2x3")
    assert all(cause["share"] < 0.3 for cause in others)
    assert_traces_open(case)


@pytest.mark.engines
def test_an_added_onnx_node_is_named_though_all_were_renamed(project):
    def version(prefix, *more):
        nodes = [helper.make_node("Relu", ["x"], ["h"], f"{prefix}relu"), *more]
        nodes.append(helper.make_node("Neg", [nodes[-1].output[0]], ["y"], f"{prefix}neg"))
        weights = {"w": np.eye(1024, dtype="f")} if more else {}
        save_graph(project.root / "net.onnx", nodes, {"x": (256, 1024)}, weights)

    version("old_")
    one_case(project, 'kind = "onnxruntime"', 'kind = "onnx"\npath = "net.onnx"')
    project.commit()
    version("new_", helper.make_node("MatMul", ["h", "w"], ["m"], "extra"))
    case = project.perfsuite("compare", "main", "--explain", "--alternate", "launches").only
    assert [(c["name"], c["op"]) for c in case["causes"] if c["change"] != "renamed"] == [
        ("extra", "MatMul")
    ]
    assert_traces_open(case)


@pytest.mark.slow
def test_selu_is_named_between_two_onnxruntime_releases(warm_project):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"], "conv1"),
        helper.make_node("Relu", ["a"], ["b"], "relu"),
        helper.make_node("Selu", ["b"], ["c"], "selu"),
        helper.make_node("Conv", ["c", "w"], ["y"], "conv2"),
    ]
    weights = {"w": np.full((16, 16, 1, 1), 0.1, "f")}
    save_graph(warm_project.root / "net.onnx", nodes, {"x": (2, 16, 56, 56)}, weights)
    one_case(warm_project, 'kind = "onnxruntime"', 'kind = "onnx"\npath = "net.onnx"')
    sides = ["--base-with", "onnxruntime==1.20.0", "--head-with", "onnxruntime==1.21.0"]
    outcome = warm_project.perfsuite("compare", ".", *sides, "--explain", "--threshold", "10%")
    print(outcome.output)
    assert outcome.only["causes"][0]["op"] == "Selu"
    assert "Likely cause: the package onnxruntime, 1.20.0 -> 1.21.0" in outcome.output


def commit_each(project, bodies):
    commits = []
    for body in bodies:
        naps(project, a=body)
        commits.append(project.commit())
    return commits


FAST, SLOW, BROKEN = "return nap(0.01)", "return nap(0.04)", "raise ValueError"


def test_bisect_finds_a_step_among_16_commits_in_6_comparisons(scripted):
    commits = commit_each(scripted, [FAST] * 11 + [SLOW] * 6)
    outcome = scripted.perfsuite("bisect", commits[0], "HEAD")
    assert (outcome.code, outcome.document["commit"]) == (0, commits[11])
    *_, last = steps = outcome.document["steps"]
    assert (len(steps), last["base"], last["head"]) == (6, commits[10], commits[11])


def test_bisect_steps_over_what_does_not_run_and_admits_when_that_hides_the_step(scripted):
    commits = commit_each(scripted, [FAST, FAST, BROKEN, FAST, SLOW])
    assert scripted.perfsuite("bisect", commits[0], "HEAD").document["commit"] == commits[4]
    hidden = commit_each(scripted, [FAST, BROKEN, SLOW])
    outcome = scripted.perfsuite("bisect", hidden[0], "HEAD")
    assert (outcome.code, outcome.document["commit"]) == (3, None)
    assert outcome.document["candidates"] == hidden[1:]


def test_bisect_names_nobody_in_a_flat_range_and_finds_a_wrong_output(scripted):
    commits = commit_each(
        scripted, [FAST, FAST, FAST, "return nap(0.01, 2)", "return nap(0.01, 2)"]
    )
    flat = scripted.perfsuite("bisect", commits[0], commits[2])
    assert (flat.code, flat.document["commit"]) == (0, None)
    assert scripted.perfsuite("bisect", commits[0], "HEAD").document["commit"] == commits[3]
    assert scripted.perfsuite("bisect", "HEAD", commits[0]).code == 2


def test_bisect_does_not_clear_a_case_that_it_could_not_measure(project):
    naps(project, a=FAST, b=FAST)
    good = project.commit()
    naps(project, a=FAST, b=BROKEN)
    outcome = project.perfsuite("bisect", good, project.commit())
    assert (outcome.code, outcome.document["commit"]) == (3, None)
    assert outcome.document["unmeasured"] == ["b-plain"]
