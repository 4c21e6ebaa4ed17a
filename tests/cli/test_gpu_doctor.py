"""The first day on a GPU: what is installed, and what `doctor --gpu` says."""

import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from perfsuite.cli.gpu_doctor import _REMEDIES
from perfsuite.matrix.load import load_matrix
from perfsuite.matrix.plugins import registered

pytestmark = pytest.mark.engines

ROOT = Path(__file__).parents[2]


def test_every_engine_that_has_a_gpu_is_tried_and_has_a_remedy():
    cases = load_matrix(ROOT / "perfsuite/scaffold/templates/gpu_engines.toml").cases
    assert all(case.engine.traits.gpu for case in cases)
    assert {case.engine.name for case in cases} == set(_REMEDIES)
    without_a_device = {
        "openvino",
        "python",
        "server",
        "onnxruntime-genai",
    }  # the user's own, or the CPU's
    assert {case.engine.kind for case in cases} == set(registered("engines")) - without_a_device


def test_each_engine_gets_one_line_with_its_remedy(project):
    site = project.root.parent / "site"
    for module, fake in (("tensorrt", "fake_tensorrt"), ("cuda/bindings/runtime", "fake_cuda")):
        code = f"import sys, support.{fake} as fake\nsys.modules[__name__] = fake"
        project.write(site / f"{module}.py", code)
    for package in ("cuda", "cuda/bindings"):
        project.write(site / package / "__init__.py", "")
    paths = [site, ROOT / "tests", *filter(None, [os.getenv("PYTHONPATH")])]
    env = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "CUDA_VISIBLE_DEVICES": ""}
    outcome = project.perfsuite("doctor", "--gpu", "-k", "tensorrt or ggml", env=env)
    lines = re.findall(r"(?m)^(works|wrong|broken|absent) +(\S+) +(.*)", outcome.output)
    said = {name: (word, text) for word, name, text in lines}
    assert (outcome.code, len(lines), len(outcome.cases)) == (3, 4, 3), outcome.output
    assert said["tensorrt"][0] == "works"
    assert re.match(r"tensorrt 11.4.0 agrees with the CPU, and takes \d", said["tensorrt"][1])
    for name, word in (("onnxruntime-tensorrt", "broken"), ("ggml", "absent")):
        assert said[name][0] == word
        assert said[name][1].endswith(f". {_REMEDIES[name]}")


@pytest.mark.parametrize(
    ("driver", "arguments", "cuda"),
    [("12.4", [], "12"), ("13.1", [], "13"), ("13.1", ["CUDA=12"], "12")],
)
def test_make_installs_for_the_drivers_cuda(project, driver, arguments, cuda):
    header = f"| NVIDIA-SMI 550.54   Driver Version: 550.54   CUDA Version: {driver} |"
    project.write("nvidia-smi", f"#!/bin/sh\necho '{header}'").chmod(0o755)
    env = {"PATH": f"{project.root}{os.pathsep}{os.environ['PATH']}"}
    command = ["make", "-n", "doctor-gpu", "GPU_VENV=nowhere", *arguments]
    planned = subprocess.check_output(command, cwd=ROOT, env=env, text=True)
    assert re.search(rf"-c constraints-cuda{cuda}.txt -e .*,cuda{cuda},", planned)
    assert planned.split()[-3:] == ["nowhere/bin/perfsuite", "doctor", "--gpu"]
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    names = {re.match(r"[\w-]+", each)[0] for each in extras[f"cuda{cuda}"]}
    assert {"onnxruntime-gpu", f"tensorrt-cu{cuda}"} <= names
