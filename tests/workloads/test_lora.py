"""A LoRA against the same change made to stock diffusers' weights."""

import json

import numpy as np
import pytest
from support import published
from support.jobs import diffusion, outputs
from support.published import QUICK, images, seeded

from perfsuite.errors import CaseError

pytestmark = [pytest.mark.engines, pytest.mark.filterwarnings("ignore")]
RANK = 2
QUERY = "mid_block.attentions.0.transformer_blocks.0.attn1.to_q"
# Each layer's sizes, out and in.
LAYERS = {
    f"unet.{QUERY}": (64, 64),
    "unet.conv_in": (32, 4, 3, 3),
    "text_encoder.text_model.encoder.layers.0.self_attn.v_proj": (32, 32),
}


def factors(out, *inner):
    draw = np.random.default_rng(out).standard_normal
    return draw((RANK, *inner), "f") / 4, draw((out, RANK, *[1] * (len(inner) - 1)), "f") / 4


def save(path, layers, names=("lora_A", "lora_B"), **metadata):
    from safetensors.numpy import save_file

    tensors = {
        f"{layer}.{name}.weight": factor
        for layer, sizes in layers.items()
        for name, factor in zip(names, factors(*sizes), strict=True)
    }
    save_file(tensors, path, metadata={"format": "pt", **metadata})
    return str(path)


def images_with_changed_weights(scales):
    import torch

    def change(pipeline):
        for name, scale in scales.items():
            model, _, layer = name.replace("text_model.", "").partition(".")
            down, up = factors(*LAYERS[name])
            product = np.tensordot(up.reshape(-1, RANK), down, 1)
            getattr(pipeline, model).get_submodule(layer).weight.data += torch.tensor(
                scale * product
            )

    return published.stock_images("sd15", change)


@pytest.mark.parametrize("fused", [False, True])
def test_the_scale_and_the_saved_alpha_set_its_strength(fused, tmp_path):
    alphas = json.dumps({"unet.lora_alpha": 4, "unet.alpha_pattern": {"conv_in": 1}})
    lora = save(tmp_path / "a.safetensors", LAYERS, lora_adapter_metadata=alphas)
    job = diffusion(family="sd15", **QUICK, lora=lora, lora_scale=0.5, fuse_lora=fused)
    expected = images_with_changed_weights(dict(zip(LAYERS, (1, 0.25, 0.5), strict=True)))
    np.testing.assert_allclose(images(job), expected, atol=1e-5)
    assert abs(expected - seeded("sd15")[1]).max() > 1e-3
    assert job.details()["weights"] == f"seeded, tiny, with {lora} at 0.5"
    names = dict(job._loaded["denoiser"].model.module.named_parameters())
    assert any("lora" in name for name in names) != fused, "unfused, its layers are timed"


def test_an_adapter_that_peft_saved_is_the_denoisers(tmp_path):
    save(tmp_path / "adapter_model.safetensors", {f"base_model.model.{QUERY}": (64, 64)})
    with pytest.raises(CaseError, match=r"needs its adapter_config\.json"):
        diffusion(family="sd15", lora=str(tmp_path))
    (tmp_path / "adapter_config.json").write_text('{"r": 2, "lora_alpha": 8, "use_rslora": true}')
    expected = images_with_changed_weights({f"unet.{QUERY}": 8 / 2**0.5})
    job = diffusion(family="sd15", **QUICK, lora=str(tmp_path))
    np.testing.assert_allclose(images(job), expected, atol=1e-5)


@pytest.mark.slow
def test_it_is_exported_and_another_scale_is_another_export(tmp_path):
    layers = {name: sizes for name, sizes in LAYERS.items() if name.startswith("text")}
    names = ("lora_linear_layer.down", "lora_linear_layer.up")
    options = {"family": "sd15", "component": "text_encoder"}
    options["lora"] = save(tmp_path / "a.safetensors", layers, names)
    (eager,), (exported,), (off,) = (
        outputs(diffusion(engine, **options, lora_scale=scale)).values()
        for engine, scale in [("torch", 2), ("onnxruntime", 2), ("onnxruntime", 0)]
    )
    np.testing.assert_allclose(exported, eager, atol=1e-4)
    assert abs(exported - off).max() > 0.01


@pytest.mark.parametrize(
    ("layers", "complaint"),
    [
        ({"unet.conv_in": (320, 4, 3, 3)}, r"another model.*conv_in of shape \[320, 4, 3, 3\]"),
        ({"transformer.proj_out": (8, 8)}, "adapts a transformer, and sd15 has none"),
        ({"lora_unet_conv_in": (8, 8)}, "not a plain LoRA.*it has lora_unet_conv_in"),
    ],
)
@pytest.mark.usefixtures("no_export")
def test_one_that_does_not_fit_gets_one_line_before_any_export(layers, complaint, tmp_path):
    with pytest.raises(CaseError, match=complaint):
        diffusion("onnxruntime", family="sd15", lora=save(tmp_path / "a.safetensors", layers))
