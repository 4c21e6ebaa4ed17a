"""ONNX pipelines as diffusers' conversion script writes them, with no config.json in any part."""

import shutil

import numpy as np
import pytest
from support import published
from support.fake_hub import go_offline
from support.published import images, run

from perfsuite.errors import CaseError

pytestmark = [pytest.mark.engines, pytest.mark.filterwarnings("ignore")]
MODEL = "someone/tiny-onnx"


def export(module, path, inputs, outputs):
    import torch

    path.parent.mkdir()
    axes = {name: {0: "batch"} for name in inputs}
    for name in {"sample", "latent_sample"} & set(inputs):
        axes[name] |= {2: "height", 3: "width"}
    if "images" in inputs:
        axes["images"] |= {1: "height", 2: "width"}
    names = {"input_names": list(inputs), "output_names": outputs}
    torch.onnx.export(module, (*inputs.values(),), path, **names, dynamic_axes=axes, dynamo=False)


def calling(model, function):
    import torch

    class Calling(torch.nn.Module):
        def forward(self, *inputs):
            return function(*inputs)

    module = Calling()
    module.model = model
    return module.eval()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """For torch and as ONNX: small models with SD 1.5's width of text and its eightfold VAE."""
    import onnx
    import torch

    from perfsuite.workloads.diffusion.architectures import model_configs
    from perfsuite.workloads.diffusion.seeded import new_model

    root = tmp_path_factory.mktemp("onnx")
    plain, converted = published.copy("sd15", root / "torch"), root / "onnx"
    unet, vae, clip = model_configs("sd15", "tiny")
    unet |= {"cross_attention_dim": 768, "block_out_channels": [16]}
    unet |= {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    vae |= {"block_out_channels": [8] * 4, "mid_block_add_attention": False}
    vae |= {key: vae[key] * 2 for key in ("down_block_types", "up_block_types")}
    clip |= {"hidden_size": 768, "num_hidden_layers": 1}
    with torch.inference_mode(False), torch.no_grad():
        torch.manual_seed(0)
        unet, vae = new_model("UNet2DConditionModel", unet), new_model("AutoencoderKL", vae)
        clip = new_model("CLIPTextModel", clip)
        for name, model in {"unet": unet, "vae": vae, "text_encoder": clip}.items():
            model.save_pretrained(plain / name)
        checker = published.add_safety_checker(plain, flags_all=True)
        models = ("unet", "vae", "text_encoder", "safety_checker")
        shutil.copytree(plain, converted, ignore=shutil.ignore_patterns(*models))
        latents, text = torch.ones(2, 4, 2, 2), torch.ones(2, 77, 768)
        parts = {
            "text_encoder": (
                calling(clip, lambda ids: clip(ids)[:2]),
                {"input_ids": torch.ones(1, 77, dtype=torch.int32)},
                ["last_hidden_state", "pooler_output"],
            ),
            "unet": (
                calling(unet, lambda *inputs: unet(*inputs)[0]),
                {"sample": latents, "timestep": torch.ones(1), "encoder_hidden_states": text},
                ["out_sample"],
            ),
            "vae_decoder": (
                calling(vae, lambda latents: vae.decode(latents)[0]),
                {"latent_sample": latents},
                ["sample"],
            ),
            "safety_checker": (
                calling(checker, checker.forward_onnx),
                {"clip_input": torch.ones(1, 3, 28, 28), "images": torch.ones(1, 16, 16, 3)},
                ["out_images", "has_nsfw_concepts"],
            ),
        }
        for name, (module, inputs, outputs) in parts.items():
            export(module, converted / name / "model.onnx", inputs, outputs)
    graph = converted / "unet/model.onnx"
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location="weights.pb")
    entries = dict.fromkeys(parts, ("diffusers", "OnnxRuntimeModel"))
    published.edit_index(converted, _class_name="OnnxStableDiffusionPipeline", **entries)
    return plain, converted


def test_from_the_hubs_onnx_branch_it_gives_torchs_images(saved, hub, monkeypatch):
    plain, converted = saved
    hub.publish(MODEL, plain)
    hub.publish(MODEL, converted, "onnx")
    job = run("sd15", MODEL, "onnxruntime", revision="onnx", steps=2)
    np.testing.assert_allclose(images(job), images(run("sd15", plain, steps=2)), atol=1e-4)
    assert images(job).std() > 0.02
    models = ["text_encoder/model.onnx", "unet/model.onnx", "unet/weights.pb"]
    assert hub.weights_downloaded() == [*models, "vae_decoder/model.onnx"]
    go_offline(monkeypatch)
    with pytest.raises(CaseError, match="saved as ONNX, which the torch engine cannot run"):
        run("sd15", MODEL, revision="onnx", steps=2)


def test_its_safety_checker_runs_on_the_engine(saved, tmp_path):
    job = run("sd15", saved[1], "onnxruntime", safety_checker=True, batch_size=2)
    assert job._loaded["safety_checker"].session.get_providers() == ["CPUExecutionProvider"]
    assert job.stages(tmp_path)["safety_checker"] > 0
    assert (images(job).shape, images(job).any()) == ((2, 16, 16, 3), False)


def test_where_there_are_both_the_variant_onnx_chooses(saved, tmp_path):
    both = shutil.copytree(saved[1], tmp_path / "both")
    shutil.copytree(saved[0], both, dirs_exist_ok=True)
    job = run("sd15", both, "onnxruntime", variant="onnx", component="denoiser")
    assert job.details()["weight_files"] == ["unet/model.onnx", "unet/weights.pb"]


def test_an_unusable_one_gets_one_line(saved, tmp_path):
    with pytest.raises(CaseError, match=r"encoder_hidden_states as \[.*768\].*1024\]. Check `fam"):
        run("sd21", saved[1], "onnxruntime")
    partial = shutil.copytree(saved[1], tmp_path / "partial")
    (partial / "unet/weights.pb").unlink()
    with pytest.raises(CaseError, match=r"it lacks unet/weights\.pb"):
        run("sd15", partial, "onnxruntime")
