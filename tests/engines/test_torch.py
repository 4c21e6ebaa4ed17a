import pytest
from support import jobs

pytestmark = pytest.mark.engines

ENGINES = """
[engines.torch]
kind = "torch"
[engines.ort]
kind = "onnxruntime"
[engines.plain]
kind = "python"
[engines.tuned]
kind = "torch"
dtype = "bf16"
channels_last = true
threads = 2
"""
FACTORY = """
[workloads.net]
kind = "python"
factory = "bench:make"
"""
BENCH = """
import os, torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3)
        self.drop = torch.nn.Dropout()

    def forward(self, image, shift, scale):
        y = self.drop(self.conv(image)) * scale + shift
        return {"image": y.relu() if os.environ.get("RELU") else y, "parts": (y.sum(), y.amax(1))}

def make():
    return Net(), (torch.rand(2, 3, 8, 8), torch.tensor([1]), 3.0)
"""
SAVE_OUTPUTS = """
import numpy as np

def test_save(engine, workload):
    np.savez(f"{engine.name}.npz", **engine.load(workload).run())
"""


def outputs(project, *engines, env=None):
    import numpy as np

    project.write("test_save.py", SAVE_OUTPUTS)
    outcome = project.pytest("-k", " or ".join(f"net-{name}" for name in engines), env=env)
    assert outcome.code == 0, outcome.output
    return [dict(np.load(project.root / f"{name}.npz")) for name in engines], outcome.output


def block(*engines):
    return f'[[matrix]]\nworkload = "net"\nengine = {list(engines)}\n'


def test_a_torch_module_gives_the_same_outputs_on_every_engine(project):
    project.write("bench.py", BENCH)
    engines = ("torch", "ort", "plain", "tuned")
    project.matrix(ENGINES + FACTORY + block(*engines))
    (eager, ort, plain, tuned), _ = outputs(project, *engines)
    assert list(eager) == ["image", "parts.0", "parts.1"]
    for other, tolerance in ((ort, 1e-5), (plain, 0), (tuned, 0.05)):
        assert list(other) == list(eager)
        assert other["image"] == pytest.approx(eager["image"], abs=tolerance)
    assert (tuned["image"] != eager["image"]).any()


@pytest.mark.slow
def test_an_export_is_reused_until_the_graph_changes(project):
    project.write("bench.py", BENCH)
    project.matrix(ENGINES + FACTORY + block("ort"))
    (first,), log = outputs(project, "ort")
    assert "exporting" in log

    project.write("bench.py", "# only a comment\n" + BENCH)
    measured = project.perfsuite("run")
    assert "exporting" not in measured.output
    assert "torch" not in measured.only["versions"], "the exporting worker must not be measured"

    (changed,), _ = outputs(project, "ort", env={"RELU": "1"})
    assert first["image"].min() < 0 == changed["image"].min()


def test_engine_options_and_matrix_inputs_reach_the_module(project):
    project.write(
        "bench.py",
        """
        import torch

        class Net(torch.nn.Conv2d):
            def forward(self, x):
                assert x.shape == (5, 3, 8, 8) and torch.get_num_threads() == 2
                for tensor in (x, self.weight):
                    assert tensor.dtype == torch.bfloat16
                    assert tensor.is_contiguous(memory_format=torch.channels_last)
                assert not torch.is_grad_enabled()
                return super().forward(x)

        def make(batch):
            return Net(3, 4, 3)
        """,
    )
    inputs = 'inputs.x.shape = ["batch", 3, 8, 8]\nparams.batch = 5\n'
    project.matrix(ENGINES + FACTORY + inputs + block("tuned"))
    outcome = project.perfsuite("run")
    assert outcome.code == 0, outcome.output
    assert outcome.only["details"]["items_per_call"] == 5


def test_a_plain_callable_says_which_engine_it_needs(project):
    project.write("bench.py", "def make(): return int")
    project.matrix(ENGINES + FACTORY + block("torch"))
    assert 'kind = "python"' in project.perfsuite("run").only["reason"]


@pytest.mark.slow
def test_a_transformers_folder_gives_the_same_outputs_on_both_engines(project):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=50, n_positions=32, n_embd=16, n_layer=1, n_head=2)
    GPT2LMHeadModel(config).save_pretrained(project.root / "mon modèle")
    workload = '[workloads.net]\nkind = "transformers"\nmodel = "mon modèle"\nbatch_size = 2\n'
    project.matrix(ENGINES + workload + block("torch", "ort"))
    (eager, ort), _ = outputs(project, "torch", "ort")
    assert eager["logits"].shape == (2, 32, 50)
    assert ort["logits"] == pytest.approx(eager["logits"], abs=1e-5)


def test_a_speech_models_config_sizes_its_features_and_a_value_replaces_a_default(project):
    from transformers import WhisperConfig, WhisperModel

    sizes = dict.fromkeys(["encoder_layers", "decoder_layers"], 1) | {"d_model": 12}
    config = WhisperConfig(num_mel_bins=5, max_source_positions=7, **sizes)
    WhisperModel(config).save_pretrained(project.root / "speech")
    given = {"decoder_input_ids": {"value": 3}}
    workload = {"kind": "transformers", "model": "speech", "inputs": given}
    job = jobs.load(workload, {"kind": "torch"}, project.root)
    inputs = {name: leaf["array"] for name, leaf in job.inputs().items()}
    assert inputs["input_features"].shape == (1, 5, 14)
    assert inputs["decoder_input_ids"].tolist() == [[3]]
    assert jobs.outputs(job)["last_hidden_state"].shape == (1, 1, 12)


def test_offline_a_hub_model_says_why_it_cannot_run(project):
    workload = '[workloads.net]\nkind = "transformers"\nmodel = "microsoft/resnet-50"\n'
    project.matrix(ENGINES + workload + block("ort"))
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(project.root / "empty")}
    outcome = project.perfsuite("run", env=offline)
    assert (outcome.code, outcome.only["status"]) == (3, "error")
    assert "not in the local cache and cannot be downloaded" in outcome.only["reason"]
    assert "\n" not in outcome.only["reason"]


def test_compiled_torch_compiles_every_shape_of_a_cycle_or_fails():
    import torch

    from perfsuite.engines.torch import LoadedModule
    from perfsuite.engines.torch.recompiles import Recompiles, why_compiling_stopped
    from perfsuite.sdk import TorchModel

    class Scaled(torch.nn.Module):
        mode = "a"

        def forward(self, x):
            return x * len(self.mode)

    graphs, module = [], Scaled()
    compiled = torch.compile(module, dynamic=False, backend=lambda g, _: graphs.append(g) or g)
    model = TorchModel(compiled, {"x": torch.ones(1)}, lambda given: ((given["x"],), {}))
    with torch._dynamo.config.patch(
        recompile_limit=2, accumulated_recompile_limit=256, fail_on_recompile_limit_hit=False
    ):
        part = LoadedModule(model, recompiles=Recompiles())
        calls = [part.bind({"x": torch.ones(size)}) for size in range(1, 6)]
        assert [len(call()) for call in calls] == [1, 2, 3, 4, 5]
        assert len(graphs) == 5
        with pytest.raises(Exception, match="limit") as caught:
            [(setattr(module, "mode", "b" * n), calls[0]()) for n in range(2, 20)]
    assert "would now run it eagerly" in why_compiling_stopped(caught.value)
