"""`--explain` for wrong outputs."""

import pytest
from onnx import helper
from support.models import save_graph
from support.project import GATE

NET = """
import torch

class Scale(torch.nn.Module):
    def forward(self, x):
        return x * {scale}

def make():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(8, 16), Scale(), torch.nn.Linear(16, 12), torch.nn.Tanh()]
    return torch.nn.Sequential(*layers), torch.rand(2, 8)
"""
BLOCK = '[[matrix]]\nworkload = "w"\nengine = "e"\n'
FACTORY = '[workloads.w]\nkind = "python"\nfactory = "net:make"\n'


def first_cause(project):
    outcome = project.perfsuite("compare", "main", "--explain")
    assert (outcome.only["verdict"], len(outcome.only["causes"])) == ("wrong", 1), outcome.output
    assert "first part" in outcome.output
    return outcome.only["causes"][0]


@pytest.mark.engines
def test_the_first_wrong_node_is_named_though_all_were_renamed(project):
    def version(prefix, third):
        ops, names = ["Abs", "Sqrt", third, "Neg"], ["x", *(prefix + n for n in "abc"), "y"]
        nodes = [
            helper.make_node(op, [names[n]], [names[n + 1]], f"{prefix}{n}")
            for n, op in enumerate(ops)
        ]
        save_graph(project.root / "net.onnx", nodes, {"x": (4, 8)})

    workload = '[workloads.w]\nkind = "onnx"\npath = "net.onnx"\n'
    project.matrix(f'[engines.e]\nkind = "onnxruntime"\n{workload}{BLOCK}', defaults=GATE)
    version("old", "Exp")
    project.commit()
    version("new", "Cos")
    cause = first_cause(project)
    assert (cause["name"], cause["op"], cause["shapes"]) == ("new2", "Cos", "4x8")


@pytest.mark.slow
def test_the_first_wrong_module_is_named_with_its_size(project):
    project.matrix(f'[engines.e]\nkind = "torch"\n{FACTORY}{BLOCK}', defaults=GATE)
    project.write("model.py", NET.format(scale=1))
    project.write("net.py", "from model import make")
    project.commit()
    project.write("model.py", NET.format(scale=1.25))
    cause = first_cause(project)
    assert (cause["name"], cause["op"], cause["delta"]) == ("1", "Scale", pytest.approx(0.25))


@pytest.mark.engines
def test_the_first_wrong_function_is_named_and_one_that_always_varies_is_not(project):
    code = "import time\ndef stamp():\n    return time.time_ns() % 9973\n"
    code += "def clean(text):\n    return text.{}()\ndef count(text):\n    return text.count('a')\n"
    code += "def step():\n    stamp()\n    return count(clean('Aa'))\ndef a():\n    return step\n"
    project.factories("from app import a", "a", defaults=GATE)
    project.write("app.py", code.format("lower"))
    project.commit()
    project.write("app.py", code.format("strip"))
    cause = first_cause(project)
    assert (cause["name"], cause["file"], cause["touched"]) == ("app.clean", "app.py", [5])


@pytest.mark.slow
def test_check_names_the_module_at_which_an_export_parts_from_torch(project):
    engines = '[engines.e]\nkind = "onnxruntime"\n[engines.t]\nkind = "torch"\n'
    project.matrix(f'{engines}{FACTORY}{BLOCK}reference = "t"\n', defaults=GATE)
    scale = "(2 if torch.onnx.is_in_onnx_export() or torch.compiler.is_exporting() else 1)"
    project.write("net.py", NET.format(scale=scale))
    outcome = project.perfsuite("check", "--explain")
    assert outcome.code == 1, outcome.output
    assert outcome.only["details"]["cause"]["op"] in ("Scale", "Mul"), outcome.output


@pytest.mark.slow
def test_a_fault_that_goes_away_when_it_is_looked_at_is_said_to(project):
    code = "import sys\ndef step():\n    return 1 if sys.getprofile() else {}\n"
    project.factories("from app import step\ndef a(): return step", "a", defaults=GATE)
    project.write("app.py", code.format(1))
    project.commit()
    project.write("app.py", code.format(2))
    case = project.perfsuite("compare", "main", "--explain").only
    assert (case["causes"], "goes away" in " ".join(case["notes"])) == ([], True)
