"""The guide's plug-ins, each of which uses one of the sdk's larger parts."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import plugins
from support.models import save_matmul
from support.project import GATE, is_running, naps

GUIDE = (Path(__file__).parents[2] / "docs/plugins.md").read_text()


def example(name):
    """The guide's block of code that defines the class."""
    blocks = re.findall(r"```python\n(.*?)```", GUIDE, re.S)
    (code,) = (each for each in blocks if f"class {name}(" in each)
    return f"import contextlib, gc, json, subprocess, sys\nfrom perfsuite.sdk import *\n{code}"


def one_case(project, engine, workload, reference="it"):
    project.matrix(
        f'[engines]\nit.kind = "{engine}"\ntorch.kind = "torch"\nort.kind = "onnxruntime"\n'
        f"[workloads]\nw = {{ {workload} }}\n"
        f'[[matrix]]\nworkload = "w"\nengine = "it"\nreference = "{reference}"\n'
    )


def test_importing_the_sdk_loads_no_library_and_nothing_for_servers():
    code = "import sys; old = {*sys.modules}; import perfsuite.sdk; print(*{*sys.modules} - old)"
    names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    loaded = {name.partition(".")[0] for name in names}
    assert loaded - sys.stdlib_module_names == {"perfsuite"}
    assert not loaded & {"socket", "subprocess", "logging"}


@pytest.mark.engines
def test_a_workload_goes_through_a_dataset(project):
    env = plugins.install(project, example("Tones"), workloads={"tones": "Tones"})
    save_matmul(project.root / "net.onnx")
    project.write("d.jsonl", "220\n\n880\n")
    one_case(project, "onnxruntime", 'kind = "tones", dataset = "d.jsonl"')
    assert set(project.perfsuite("run", env=env).only["details"]["by_input"]) == {
        "line 1",
        "line 3",
    }
    project.append("d.jsonl", '"high"')
    reason = project.perfsuite("run", env=env).only["reason"]
    assert "d.jsonl, line 5: it needs a frequency" in reason


MODULE = """
import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        return {"x": super().forward(x)}

def make():
    return Net(8, 4), torch.rand(2, 8)
"""


@pytest.mark.engines
def test_an_engine_for_onnx_runs_a_torch_module(warm_project):
    project = warm_project
    env = plugins.install(project, example("ReferenceEngine"), engines={"mine": "ReferenceEngine"})
    project.write("bench.py", MODULE)
    one_case(project, "mine", 'kind = "python", factory = "bench:make"', reference="torch")
    outcome = project.perfsuite("check", env=env)
    assert (outcome.code, outcome.only["status"]) == (0, "ok"), outcome.output
    assert outcome.only["metrics"]["max_abs_error"]["samples"][0][0] < 1e-5


STEPS = """
import time, types

def steps(**timings):
    def call():
        time.sleep(sum(timings.values()))
        return types.SimpleNamespace(timings=timings)
    return call
"""


@pytest.mark.engines
def test_an_engines_profiler_explains_a_slowdown(project):
    engine = plugins.engine(more="def profiler(self, loaded): return StepProfiler()")
    env = plugins.install(project, example("StepProfiler") + engine, engines={"mine": "Mine"})
    project.write("steps.py", STEPS)
    body = "return __import__('steps').steps(read=0.01, parse=0.01)"
    naps(project, defaults=GATE + "tolerance = { atol = 1 }\n", a=body)
    project.edit("perfsuite.toml", 'plain]\nkind = "python"', 'plain]\nkind = "mine"')
    project.commit()
    project.edit("bench.py", "parse=0.01", "parse=0.06")
    outcome = project.perfsuite("compare", "main", "--explain", env=env)
    assert [(c["name"], c["op"]) for c in outcome.only["causes"]] == [("parse", "step")]
    trace = json.loads((project.root / outcome.only["explanation"]["traces"][0]).read_text())
    assert [event["name"] for event in trace] == ["read", "parse"]


SERVE = """
import json, os, pathlib, sys
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        (row,) = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["x"]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"y": len(row)}).encode())

pathlib.Path("pid").write_text(str(os.getpid()))
ballast = b"x" * 300 * 2**20
HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@pytest.mark.engines
def test_an_engine_times_a_server_of_its_own(project):
    env = plugins.install(project, example("EndpointEngine"), engines={"mine": "EndpointEngine"})
    save_matmul(project.root / "net.onnx")
    project.write("serve.py", SERVE)
    one_case(project, "mine", 'kind = "onnx", path = "net.onnx"')
    outcome = project.perfsuite("run", env=env)
    assert outcome.code == 0, outcome.output
    assert outcome.only["metrics"]["peak_rss"]["summary"]["max"] > 300 * 2**20
    assert not is_running(int((project.root / "pid").read_text()))
    project.write("serve.py", "raise SystemExit(4)")
    assert "status 4 before it was ready" in project.perfsuite("run", env=env).only["reason"]


def test_calls_that_time_themselves_are_paired_by_their_own_seconds(project):
    env = plugins.install(project, example("Program"), workloads={"program": "Program"})
    tables = '[engines.it]\nkind = "python"\n[workloads.w]\nkind = "program"\n'
    project.matrix(f'{tables}[[matrix]]\nworkload = "w"\nengine = "it"\n', defaults=GATE)
    project.write("program.py", """print('{"seconds": 100, "answer": 1}')""")
    project.commit()
    project.edit("program.py", "100", "300")
    case = project.perfsuite("compare", "main", "--time-budget=1ms", env=env).only
    assert case["metrics"]["latency"]["ratio"] == pytest.approx(3)
    (before,), (after,) = (case[side]["metrics"]["latency"]["samples"] for side in ("base", "head"))
    assert (set(before), set(after), len(before)) == ({100}, {300}, len(after))
    assert not any("alternated" in note for note in case["notes"])
    project.edit("program.py", "300", "0")
    assert "must be above 0" in project.perfsuite("run", env=env).only["reason"]


def test_a_probe_watches_the_timed_calls_and_its_rules_are_stored(project):
    env = plugins.install(project, example("Collections"), probes={"gc": "Collections"})
    naps(project, a="import gc; return lambda: [gc.collect(), gc.collect()] and 1")
    metric = project.perfsuite("run", env=env).only["metrics"]["collections"]
    assert (metric["samples"], metric["compared_by"]) == ([[2]], "difference")
