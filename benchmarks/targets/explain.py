"""Whether `--explain` ranks a planted slowdown first, and what bisect needs to find one.

One of ResNet-50's 1x1 convolutions is padded with zeros to 3x3. That leaves the output alone and
adds 10% to the model's arithmetic. It exits 1 if a target is missed.
"""

import json
import random
import tempfile
from pathlib import Path

import gate
import numpy as np
import onnx
import rivals

from perfsuite.comparing.deciding.outcome import outcome_of
from perfsuite.comparing.deciding.pair import CasePair
from perfsuite.comparing.deciding.scheduler import Scheduler
from perfsuite.environments.side import Overrides, SideSetup
from perfsuite.host.host import Host
from perfsuite.investigating.explain import explain
from perfsuite.matrix.load import load_matrix
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launcher import WorkerLauncher
from perfsuite.verdict.judge import ErrorBudget

TRIALS = 10  # on each engine
# The first and last convolution of these blocks all do the same amount of arithmetic.
LAYERS = [
    f"encoder.stages.{stage}.layers.{block}.layer.{end}.convolution"
    for stage, depth in enumerate((3, 4, 6, 3))
    for block in range(1, depth)
    for end in (0, 2)
]
FACTORY = """
import os, torch, transformers

def resnet50():
    torch.manual_seed(0)
    model = transformers.ResNetModel(transformers.ResNetConfig())
    if name := os.environ.get("PLANT"):
        layer = model.get_submodule(name)
        layer.weight.data, layer.padding = torch.nn.functional.pad(layer.weight.data, [1] * 4), 1
    return model.eval(), torch.rand(1, 3, 224, 224)
"""
MATRIX = """
defaults.threads = 1
engines = { torch.kind = "torch", ort.kind = "onnxruntime" }
workloads.module = { kind = "python", factory = "net:resnet50" }
workloads.file = { kind = "onnx", path = "net.onnx" }
matrix = [{ workload = "module", engine = ["torch", "ort"] }, { workload = "file", engine = "ort" }]
"""


def plant_in_onnx(source: Path, layer: str, target: Path) -> set[str]:
    """Returns the names that onnxruntime may give the node, once it has fused what follows."""
    model = onnx.load(source)
    weight = next(each for each in model.graph.initializer if each.name.endswith(f"{layer}.weight"))
    padded = np.pad(onnx.numpy_helper.to_array(weight), [(0, 0), (0, 0), (1, 1), (1, 1)])
    weight.CopyFrom(onnx.numpy_helper.from_array(padded, weight.name))
    node = next(n for n in model.graph.node if n.op_type == "Conv" and weight.name in n.input)
    for attribute in node.attribute:
        if attribute.name in ("pads", "kernel_shape"):
            attribute.ints[:] = [1] * 4 if attribute.name == "pads" else [3, 3]
    del model.graph.value_info[:]
    onnx.save(model, target)
    names = {node.name, node.output[0]}
    while node.op_type != "Relu":
        node = next(each for each in model.graph.node if node.output[0] in each.input)
        names.add(node.output[0])
    return names | {f"{name}_nchwc" for name in names}


def first_cause(base: CaseOnSide, head: CaseOnSide, traces: Path) -> tuple[str, float]:
    """One launch sizes the slowdown. The gate's verdict has a benchmark of its own."""
    launcher = WorkerLauncher()
    (trials,) = Scheduler(launcher, ErrorBudget(1)).run([CasePair(base, head)], deadline=0)
    outcome = outcome_of(trials)
    assert outcome.metrics, outcome.reason
    latency = outcome.metrics["latency"].model_copy(update={"verdict": "regressed"})
    flagged = outcome.model_copy(update={"metrics": {"latency": latency}})
    causes = explain(
        flagged, *map(launcher.loader, trials.sides), together=True, traces=traces
    ).causes
    return causes[0].name if causes else "nothing", latency.ratio


def planted_layers(root: Path) -> bool:
    (root / "net.py").write_text(FACTORY)
    (root / "perfsuite.toml").write_text(MATRIX)
    on_torch, _, on_ort = load_matrix(root / "perfsuite.toml").cases
    rivals.run(root, "-m", "perfsuite", "run", "-k", "module-ort", "--cache-dir", root / "cache")
    (export,) = root.glob("cache/exports/*/content/model.onnx")
    onnx.save(onnx.load(export), root / "net.onnx")
    (root / "head").mkdir()
    host, right = Host(root / "cache"), 0
    for case in (on_torch, on_ort):
        for layer in random.Random(case.id).sample(LAYERS, TRIALS):
            names, head = {layer}, SideSetup(root, overrides=Overrides(env={"PLANT": layer}))
            if case is on_ort:
                names, head = (
                    plant_in_onnx(export, layer, root / "head/net.onnx"),
                    SideSetup(root / "head"),
                )
            sides = (CaseOnSide(case, side, host) for side in (SideSetup(root), head))
            name, ratio = first_cause(*sides, root / "traces")
            right += name in names
            print(
                f"{case.engine.name} {layer} {ratio - 1:+.0%}: {name in names} ({name})", flush=True
            )
    print(f"ranked first {right} times of {2 * TRIALS}")
    return right >= 18


def bisected_step(root: Path) -> bool:
    side, culprit = gate.calibrate(root.parent, 20), random.randrange(1, 17)
    gate.build_repository(root, {"net": (19, 20)}, side)
    commits = [gate.commit(root)]
    for number in range(1, 17):
        gate.save_convolutions(root / "net.onnx", layers=20 + 2 * (number >= culprit), side=side)
        commits.append(gate.commit(root))
    rivals.run(root, "-m", "perfsuite", "bisect", commits[0], "HEAD", "--json", "found.json")
    found = json.loads((root / "found.json").read_text())
    is_right = found["commit"] == commits[culprit]
    print(f"bisect, 10% at commit {culprit} of 16: {is_right} in {len(found['steps'])} comparisons")
    return is_right and len(found["steps"]) <= 6


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        met = [bisected_step(Path(folder, "repository")), planted_layers(Path(folder))]
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(main())
