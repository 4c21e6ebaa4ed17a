"""`perfsuite check`, and proof that it can fail."""

from pathlib import Path

import pytest
from support.models import save_matmul
from support.project import PERF_TEST

pytestmark = pytest.mark.engines

FAULTY_ENGINE = """
import os
from perfsuite.engines.torch import TorchEngine

class Faulty(TorchEngine):
    def load(self, component, prepared):
        runner = super().load(component, prepared)
        model, invoke = runner.model.module.model, runner.invoke
        if os.environ["FAULT"] == "weight" and hasattr(model, "decoder"):
            model.decoder.conv_out.weight.data[0, 0, 1, 1] += 0.01
        if os.environ["FAULT"] == "swap" and "timestep" in runner.inputs:
            runner.invoke = lambda inputs: {k: v.flip(0) for k, v in invoke(inputs).items()}
        return runner
"""
ENGINES = """
[engines]
torch = { kind = "torch" }
ort = { kind = "onnxruntime" }
optimized = { kind = "onnxruntime", optimize_export = true }
optimum = { kind = "optimum" }
swap = { kind = "faulty", env.FAULT = "swap" }
weight = { kind = "faulty", env.FAULT = "weight" }
"""
CHECK_TEST = "\n@pytest.mark.correctness\ndef test_check(case):\n    case.check()\n"


@pytest.fixture
def pipeline(warm_project, monkeypatch):
    project = warm_project
    project.write("site/faulty-1.dist-info/METADATA", "Name: faulty\nVersion: 1\n")
    entry = "[perfsuite.engines]\nfaulty = faulty:Faulty\n"
    project.write("site/faulty-1.dist-info/entry_points.txt", entry)
    project.write("site/faulty.py", FAULTY_ENGINE)
    monkeypatch.setenv("PYTHONPATH", str(project.root / "site"))

    def run(command, engines, options):
        workload = f'[workloads]\nw = {{ kind = "diffusion", {options} }}\n'
        project.matrix(f'{ENGINES}{workload}[[matrix]]\nworkload = "w"\nengine = {engines}\n')
        return project.perfsuite(command)

    return run


@pytest.mark.slow
def test_a_swapped_guidance_pair_and_a_perturbed_weight_are_caught(pipeline):
    outcome = pipeline("check", ["torch", "swap", "weight"], 'family = "sd15"')
    reference, swap, weight = outcome.cases.values()
    assert (outcome.code, reference["status"]) == (1, "ok"), outcome.output
    assert "'denoiser at step 0' is out of tolerance" in swap["reason"]
    assert "'vae_decoder' is out of tolerance" in weight["reason"]
    assert "the worst, [0, 0," in weight["reason"]
    assert weight["metrics"]["max_abs_error"]["samples"][0][0] > 1e-3
    assert set(swap["artifacts"]) == {"reference.png", "result.png", "difference.png"}
    assert all(Path(path).read_bytes()[1:4] == b"PNG" for path in swap["artifacts"].values())


@pytest.mark.slow
def test_the_exporters_optimizer_turns_sanas_vae_into_nan(pipeline):
    options = 'family = "sana", component = "vae_decoder"'
    _, plain, optimized = pipeline("check", ["torch", "ort", "optimized"], options).cases.values()
    assert (plain["status"], optimized["status"]) == ("ok", "failed")
    assert "NaN" in optimized["reason"]


@pytest.mark.slow
def test_a_saved_onnx_pipeline_runs_on_onnxruntime(pipeline):
    saved = pipeline("run", ["optimum"], 'family = "sd15"').only["details"]["export"]
    outcome = pipeline(
        "check",
        ["optimum", "ort", "torch"],
        f'family = "sd15", weights = "{saved}", steps = 2, height = 16',
    )
    assert [case["status"] for case in outcome.cases.values()] == ["ok", "ok", "error"], (
        outcome.output
    )
    assert outcome.cases["w-ort"]["details"]["diffusion"]["width"] == 128, "the checkpoint's own"
    assert "saved as ONNX" in outcome.output


def test_a_run_reports_stages_weights_and_images_and_can_skip_warm_up(pipeline):
    outcome = pipeline("run", ["torch"], 'family = "sd15", save_images = true, warmup = false')
    metrics = outcome.only["metrics"]
    assert outcome.only["details"]["weights"] == "seeded, tiny"
    assert {"stage_text_encoder", "stage_denoiser", "stage_vae_decoder"} < set(metrics)
    assert metrics["latency"]["samples"][0][0] == metrics["first_call"]["samples"][0][0]
    assert Path(outcome.only["artifacts"]["image-0.png"]).is_file()


def test_a_model_that_cannot_be_had_gets_one_line(pipeline, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    reason = pipeline("run", ["torch"], 'family = "flux", weights = "hub"').only["reason"]
    assert ("\n" not in reason, "set `weights` to a folder" in reason) == (True, True)


def test_a_gated_model_gets_one_line(monkeypatch):
    import huggingface_hub

    from perfsuite.errors import CaseError
    from perfsuite.sdk import Context
    from perfsuite.workloads import hub

    def refuse(*_, **__):
        kind = huggingface_hub.errors.GatedRepoError
        raise kind.__new__(kind)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(CaseError, match=r"^a/b is gated\. Accept its terms .* HF_TOKEN\.$"):
        hub.download("a/b", None, [], Context(Path(), None, print), key="weights")


def test_python_and_onnx_workloads_are_checked_and_pytest_joins_both_results(project):
    save_matmul(project.root / "net.onnx")
    project.write(
        "bench.py",
        "import os, numpy\ndef make(): return lambda: numpy.ones(3) * float(os.getenv('K', 1))\n"
        "def silent(): return lambda: None",
    )
    project.matrix(
        """
        [engines]
        a = { kind = "python" }
        b = { kind = "python", env.K = 2 }
        ort = { kind = "onnxruntime" }
        plain = { kind = "onnxruntime", session.optimization = "none" }
        [workloads]
        net = { kind = "onnx", path = "net.onnx" }
        mine = { kind = "python", factory = "bench:make" }
        silent = { kind = "python", factory = "bench:silent" }
        [[matrix]]
        workload = "net"
        engine = ["ort", "plain"]
        [[matrix]]
        workload = ["mine", "silent"]
        engine = ["a", "b"]
        exclude = { workload = "silent", engine = "b" }
        """
    )
    project.write("test_both.py", PERF_TEST + CHECK_TEST)
    outcome = project.pytest()
    statuses = {name: case["status"] for name, case in outcome.cases.items()}
    assert statuses == {
        "net-ort": "ok",
        "net-plain": "ok",
        "mine-a": "ok",
        "mine-b": "failed",
        "silent-a": "error",
    }
    assert outcome.cases["mine-b"]["metrics"]["max_abs_error"]["samples"] == [[1]]
    assert "latency" in outcome.cases["mine-b"]["metrics"]
