"""The conformance suite on our own engines, on the example plug-in, and on broken ones."""

import ast
import itertools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from onnx import helper
from support import plugins, trtexec
from support.gguf_file import save_gguf
from support.language_models import LLAMA_SERVER, needs_llama, save_llama
from support.models import save_graph, save_matmul
from support.project import QUICK, naps

from perfsuite.matrix.plugins import registered

pytestmark = pytest.mark.engines

TESTS = Path(__file__).parents[1]
EXAMPLE = TESTS.parent / "examples" / "perfsuite-opencv"
SUITE = ("--pyargs", "perfsuite.sdk.conformance", "-v")
MODULE = """
import torch

def make():
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh()), torch.rand(2, 8)
"""
WORKLOADS = {
    "module": 'kind = "python", factory = "bench:make"',
    "file": 'kind = "onnx", path = "net.onnx"',
    "conv": 'kind = "conv", shape = [4, 4, 16, 16, 3, 3]',
    "pipeline": 'kind = "diffusion", family = "sd15"',
    "chat": 'kind = "generation", model = "model", prompt_tokens = 16, new_tokens = 4',
}
# Each kind's options, its workload, its reference, and how many of the six tests apply to it.
OWN = {
    "python": ("", "module", "torch", 6),
    "torch": ("", "module", "onnxruntime", 6),
    "onnxruntime": ("", "conv", "torch", 6),
    "ggml": (', path = "direct"', "conv", "onnxruntime", 6),
    "iree": ("", "module", "torch", 6),
    "openvino": ("", "module", "torch", 6),
    "optimum": ("", "pipeline", "torch", 5),
    "tensorrt": ("", "file", "onnxruntime", 6),
    "trtexec": (', program = "bin/trtexec"', "file", "onnxruntime", 6),
    "onnxruntime-genai": ("", "chat", "torch", 6),
    "server": (f', command = "{LLAMA_SERVER} model.gguf"', "chat", "torch", 6),
}
MARKS = {"ggml": [], "server": [pytest.mark.slow, needs_llama]}


def passed(outcome):
    return len(re.findall(r"\] .*PASSED", outcome.output))


def test_every_own_engine_is_in_the_suite():
    own = {k for k, point in registered("engines").items() if point.module.startswith("perfsuite.")}
    assert own == set(OWN)


@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=MARKS.get(k, pytest.mark.slow)) for k in OWN]
)
def test_our_own_engines_conform(warm_project, kind, monkeypatch):
    project, (options, workload, reference, count) = warm_project, OWN[kind]
    project.write("bench.py", MODULE)
    save_matmul(project.root / "net.onnx")
    if workload == "chat":
        save_gguf(save_llama(project.root / "model"), project.root / "model.gguf")
    env = {}
    if kind == "tensorrt":
        for module, fake in (("tensorrt", "fake_tensorrt"), ("cuda/bindings/runtime", "fake_cuda")):
            code = f"import sys, support.{fake} as fake\nsys.modules[__name__] = fake"
            project.write(f"{module}.py", code)
        for package in ("cuda", "cuda/bindings"):
            project.write(f"{package}/__init__.py", "")
        env["PYTHONPATH"] = str(TESTS)
    trtexec.install(project, monkeypatch)
    project.matrix(
        f'[engines]\nit = {{ kind = "{kind}"{options} }}\nother = {{ kind = "{reference}" }}\n'
        f"[workloads]\nw = {{ {WORKLOADS[workload]} }}\n"
        '[[matrix]]\nworkload = "w"\nengine = "it"\nreference = "other"\n'
    )
    outcome = project.pytest(*SUITE, env=env)
    assert (outcome.code, passed(outcome)) == (0, count), outcome.output


FAULTY = """
import numpy as np
from dataclasses import dataclass
from perfsuite.sdk import *

@dataclass(frozen=True, kw_only=True)
class Options(EngineOptions):
    speed: int = 1

class Stale(LoadedComponent):
    inputs = {"x": np.ones((1, 64), "float32")}
    def bind(self, inputs):
        return lambda: {"y": self.inputs["x"]}

class Mine(Engine):
    options_type, accepts = Options, {"onnx"}
    metrics = (Metric("forgotten", "", better="lower"),)
    def load(self, component, prepared):
        return Stale()
"""


def test_the_suite_fails_each_fault_of_a_careless_engine(project):
    env = plugins.install(project, FAULTY, engines={"mine": "Mine"})
    save_matmul(project.root / "net.onnx")
    project.matrix(
        '[engines]\nit.kind = "mine"\nort.kind = "onnxruntime"\n'
        f"[workloads]\nw = {{ {WORKLOADS['file']} }}\n"
        '[[matrix]]\nworkload = "w"\nengine = "it"\nreference = "ort"\n'
    )
    outcome = project.pytest(*SUITE, env=env)
    assert (outcome.code, passed(outcome)) == (1, 1), outcome.output
    for complaint in (
        "import {'numpy'} in its methods",
        "annotate ['speed']",
        "declares the metric 'forgotten'",
        "against ort",
        "other inputs gave the same outputs",
    ):
        assert complaint in outcome.output


@pytest.mark.parametrize(
    ("code", "status", "complaint"),
    [
        ("class Mine: pass", 2, "not a subclass of perfsuite.sdk.Engine"),
        ("from perfsuite.sdk import *\nclass Mine(Engine): pass", 2, "define accepts and load"),
        (plugins.engine(more='accepts = "python"'), 2, "not one string"),
        (plugins.engine(more="class options_type(EngineOptions): n: int = 1"), 2, "@dataclass"),
        (plugins.engine(metrics='("hits",)'), 2, "a tuple of Metric"),
        (plugins.engine(metrics='(Metric("latency", "B", better="lower"),)'), 2, "another unit"),
        (plugins.engine(load="component.build()"), 3, "not a LoadedComponent"),
        (plugins.engine(load="Loaded(3)"), 3, "the function to time"),
        (plugins.engine(more="def prepare(self, c): return {'a': os}"), 3, "must give JSON"),
    ],
    ids=range(9),
)
def test_the_base_names_what_a_plug_in_got_wrong(project, code, status, complaint):
    env = plugins.install(project, code, engines={"mine": "Mine"})
    naps(project, a="return int")
    project.edit("perfsuite.toml", 'plain]\nkind = "python"', 'plain]\nkind = "mine"')
    outcome = project.perfsuite("run", env=env)
    assert (outcome.code, complaint in outcome.output) == (status, True), outcome.output


def test_the_example_is_short_and_imports_only_the_sdk():
    text = (EXAMPLE / "perfsuite_opencv.py").read_text()
    imports = (n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Import | ast.ImportFrom))
    modules = {getattr(node, "module", None) or node.names[0].name for node in imports}
    assert {name for name in modules if name.startswith("perfsuite")} == {"perfsuite.sdk"}
    assert len(text.splitlines()) <= 100


@pytest.mark.slow
def test_the_example_installs_conforms_and_is_gated(project):
    source = shutil.copytree(EXAMPLE, project.root.parent / "example")
    site = project.root.parent / "site"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site]
    subprocess.run([*pip, source, "opencv-python-headless>=5,<6"], check=True)
    env = {"PYTHONPATH": str(site)}
    outcome = project.pytest(*SUITE, f"--perf-matrix={source / 'perfsuite.toml'}", env=env)
    assert (outcome.code, passed(outcome)) == (0, 6), outcome.output

    def save(more):
        names = ["x", *(f"t{n}" for n in range(more)), "y"]
        nodes = [helper.make_node("Reciprocal", [a], [b]) for a, b in itertools.pairwise(names)]
        save_graph(project.root / "net.onnx", nodes, {"x": (64, 64)})

    guide = re.findall(r"```python\n(.*?)```", (TESTS.parent / "docs/plugins.md").read_text(), re.S)
    code = f"import sys\nfrom perfsuite.sdk import Probe\n{guide[0]}{guide[2]}"
    plugins.install(project, code, engines={"short": "OpenCvEngine"}, probes={"p": "Allocations"})
    save(0)
    project.matrix(
        f'[engines.cv]\nkind = "opencv"\n[workloads]\nw = {{ {WORKLOADS["file"]} }}\n'
        '[[matrix]]\nworkload = "w"\nengine = "cv"\n',
        defaults=QUICK + 'threshold = "50%"\n',
    )
    project.commit()
    assert project.perfsuite("compare", "main", env=env).code == 0
    project.edit("perfsuite.toml", '"opencv"', '"short"')
    assert {"layers", "python_blocks"} < set(project.perfsuite("run", env=env).only["metrics"])
    project.edit("perfsuite.toml", '"short"', '"opencv"')
    save(8)
    slower = project.perfsuite("compare", "main", env=env)
    assert (slower.code, slower.only["metrics"]["layers"]["verdict"]) == (1, "regressed")
