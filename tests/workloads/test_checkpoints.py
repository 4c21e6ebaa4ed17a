"""Published checkpoints, as people have them on their disks and in their caches."""

import shutil

import numpy as np
import pytest
from support import published
from support.fake_hub import go_offline
from support.jobs import diffusion
from support.published import LFS_POINTER, images, run, seeded

from perfsuite.errors import CaseError

pytestmark = [pytest.mark.engines, pytest.mark.filterwarnings("ignore")]
MODEL = "someone/tiny"
UNET = "unet/diffusion_pytorch_model.safetensors"


@pytest.fixture(scope="module")
def sd3(tmp_path_factory):
    return published.repository("sd3", tmp_path_factory.mktemp("published") / "sd3")


def fill_cache(hub, folder, **arguments):
    """As the user's own script did."""
    import diffusers

    hub.publish(MODEL, folder)
    diffusers.DiffusionPipeline.download(MODEL, **arguments)
    hub.downloads.clear()
    hub.requests = 0


def is_rounded(found, exact):
    return 0 < abs(found - exact).max() < 0.02


def test_sd3_cached_without_t5_is_completed_or_refused(hub, sd3, tmp_path, monkeypatch):
    fill_cache(hub, sd3, text_encoder_3=None)
    with monkeypatch.context() as patch:
        go_offline(patch)
        with pytest.raises(CaseError, match=r"lacks the weights of text_encoder_3 \(`t5 = false`"):
            run("sd3", MODEL)
        shutil.rmtree(next(tmp_path.glob("hub/*/snapshots/*/tokenizer_3")))
        without = run("sd3", MODEL, t5=False)
        assert without.details()["weights"] == f"{MODEL}, without text_encoder_3"
        assert "text_encoder_3" not in without.stages(tmp_path)
    hub.publish(MODEL, tmp_path)  # main has moved on, and must not be mixed into the cached commit
    job = run("sd3", MODEL)
    assert hub.weights_downloaded() == ["text_encoder_3/model.safetensors"]
    assert (job.details()["weights"], job.stages(tmp_path)["text_encoder_3"] > 0) == (MODEL, True)
    np.testing.assert_array_equal(images(job), seeded("sd3")[1])


def test_a_folder_without_t5_runs_only_if_it_was_saved_so_and_says_it(tmp_path):
    folder = published.copy("sd3", tmp_path / "sd3")
    shutil.rmtree(folder / "text_encoder_3")
    with pytest.raises(CaseError, match="lacks the weights of text_encoder_3"):
        run("sd3", folder)
    published.edit_index(folder, text_encoder_3=[None, None], tokenizer_3=[None, None])
    job = run("sd3", folder)
    assert job.details()["weights"] == f"{folder}, without text_encoder_3"
    assert abs(images(job) - seeded("sd3")[1]).max() > 1e-3


def test_a_cache_with_only_a_variant_runs_without_the_hub(hub, sd3):
    fill_cache(hub, sd3, variant="fp16")
    job = run("sd3", MODEL)
    assert (job.details()["weights"], hub.requests) == (f"{MODEL}, variant fp16", 0)
    assert is_rounded(images(job), seeded("sd3")[1])


def test_variant_chooses_what_is_downloaded_and_loaded(hub, sd3):
    hub.publish(MODEL, sd3)
    with pytest.raises(CaseError, match="has no variant bf16, only fp16, the plain weights"):
        run("sd3", MODEL, variant="bf16")
    job = run("sd3", MODEL, variant="fp16")
    files = [name for name in job.details()["weight_files"] if not name.endswith(".json")]
    assert hub.weights_downloaded() == sorted(files)
    assert all(".fp16" in name for name in files)
    assert any("-00002-of-" in name for name in files)
    assert is_rounded(images(job), seeded("sd3")[1])


def test_a_full_clone_runs_on_torch_whatever_lies_beside_its_weights(tmp_path):
    clone = published.copy("sdxl", tmp_path / "clone")
    for part in ("unet", "text_encoder", "text_encoder_2", "vae_decoder", "vae_encoder"):
        (clone / part).mkdir(exist_ok=True)
        for name in ("model.onnx", "model.onnx_data", "openvino_model.bin", "flax_model.msgpack"):
            (clone / part / name).write_text("another format")
    shutil.copytree(clone / "vae", clone / "vae_1_0")
    shutil.copy(clone / "vae/config.json", clone / "vae_decoder")
    # Of these, git-lfs was told to fetch the variant alone, and the plain weights alone.
    (clone / UNET).rename(clone / "unet/diffusion_pytorch_model.fp16.safetensors")
    for name in (UNET, "vae/diffusion_pytorch_model.fp16.safetensors", "sd_xl.safetensors"):
        (clone / name).write_text(LFS_POINTER)
    job = run("sdxl", clone)
    np.testing.assert_array_equal(images(job), seeded("sdxl")[1])
    assert job.details()["weight_files"] == [
        "text_encoder/model.safetensors",
        "text_encoder_2/model.safetensors",
        "unet/diffusion_pytorch_model.fp16.safetensors",
        "vae/diffusion_pytorch_model.safetensors",
    ]


def test_a_repository_of_bin_files_runs(hub, tmp_path):
    hub.publish(MODEL, published.as_bin(published.copy("sd15", tmp_path / "old")))
    np.testing.assert_array_equal(images(run("sd15", MODEL)), seeded("sd15")[1])


def test_shards_named_as_older_diffusers_did_are_loaded(sd3, tmp_path):
    folder = shutil.copytree(sd3, tmp_path / "v1.0")
    index = folder / "transformer/diffusion_pytorch_model.safetensors.index.fp16.json"
    index.rename(index.with_name("diffusion_pytorch_model.safetensors.fp16.index.json"))
    job = run("sd3", folder, variant="fp16", component="denoiser")
    assert job.details()["weights"] == f"{folder}, variant fp16"
    shard = next(folder.glob("transformer/*fp16-00002-of-*"))
    shard.unlink()
    (folder / "transformer/diffusion_pytorch_model.safetensors").unlink()
    with pytest.raises(CaseError, match=f"lacks transformer/{shard.name}"):
        run("sd3", folder)


def test_only_the_parts_that_run_are_downloaded(hub, tmp_path):
    folder = published.copy("sd15", tmp_path / "sd15")
    published.add_safety_checker(folder, flags_all=True)
    hub.publish(MODEL, folder)
    names = ("prompt_embeds", "negative_prompt_embeds")
    np.savez(tmp_path / "e.npz", **dict.fromkeys(names, np.ones((1, 77, 32), "f")))
    for options, added in [
        ({"component": "vae_decoder"}, "vae/diffusion_pytorch_model.safetensors"),
        ({"embeddings": str(tmp_path / "e.npz")}, UNET),
        ({}, "text_encoder/model.safetensors"),
        ({"safety_checker": True}, "safety_checker/model.safetensors"),
    ]:
        hub.downloads.clear()
        job = run("sd15", MODEL, **options)
        assert hub.weights_downloaded() == [added]
    assert not images(job).any(), "the checker blanks what it flags"


def cut_short(path):
    path.write_bytes(path.read_bytes()[:5000])


def drop_a_tensor(path):
    from safetensors.torch import load_file, save_file

    kept = {name: each.clone() for name, each in load_file(path).items() if "conv_out" not in name}
    save_file(kept, path, metadata={"format": "pt"})


@pytest.mark.parametrize(
    ("file", "spoil", "complaint"),
    [
        (UNET, lambda path: path.write_text(LFS_POINTER), f"LFS pointer for {UNET}.*git lfs pull"),
        (UNET, cut_short, f"{UNET} cannot be loaded"),
        (UNET, drop_a_tensor, "unet lacks 2 weights, such as conv_out.bias"),
        ("tokenizer/vocab.json", lambda path: path.unlink(), "lacks tokenizer/vocab.json"),
        ("tokenizer/vocab.json", lambda path: path.write_text("{"), "tokenizer cannot be loaded"),
        ("scheduler", shutil.rmtree, "lacks scheduler/scheduler_config.json"),
        ("vae/config.json", lambda path: path.write_text("{"), "vae/config.json is damaged"),
        ("model_index.json", lambda path: path.write_text(""), "model_index.json is damaged"),
    ],
    ids=["pointer", "cut", "tensor", "no-vocabulary", "vocabulary", "scheduler", "config", "index"],
)
@pytest.mark.usefixtures("no_export")
def test_an_unusable_checkpoint_gets_one_line_before_any_export(file, spoil, complaint, tmp_path):
    folder = published.copy("sd15", tmp_path / "sd15")
    spoil(folder / file)
    with pytest.raises(CaseError, match=complaint) as refusal:
        run("sd15", folder, "onnxruntime")
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("family", "saved", "file", "complaint"),
    [
        ("sd15", "sdxl", "", "holds a StableDiffusionXLPipeline.* sd15 has none. Check `family`"),
        ("sdxl", "sd15", "", "with no text_encoder_2, which sdxl needs"),
        ("sd15", "sd15", UNET, "is one file.*from_single_file"),
    ],
)
def test_what_is_not_the_familys_pipeline_is_named(family, saved, file, complaint):
    with pytest.raises(CaseError, match=complaint):
        run(family, seeded(saved)[0] / file)


def weight_types(job, component, layer=""):
    weights = job._loaded[component].model.module.named_parameters()
    return {str(each.dtype).removeprefix("torch.") for name, each in weights if layer in name}


@pytest.mark.parametrize("whose", ["workload", "engine"])
def test_float16_spares_what_upstream_keeps_wider(whose):
    def load(dtype, **options):
        if whose == "engine":
            return diffusion({"kind": "torch", "dtype": dtype}, **options)
        return diffusion(dtype=dtype, **options)

    t5 = load("fp16", family="sd3", component="text_encoder_3")
    assert weight_types(t5, "text_encoder_3", ".wi_0.") == {"float16"}
    assert weight_types(t5, "text_encoder_3", ".wo.") == {"float32"}
    t5 = load("bf16", family="sd3", component="text_encoder_3")
    assert weight_types(t5, "text_encoder_3") == {"bfloat16"}
    sana = load("fp16", family="sana", steps=1)
    parts = ("text_encoder", "denoiser", "vae_decoder")
    assert [weight_types(sana, name) for name in parts] == [{"float32"}, {"float16"}, {"float32"}]
    assert np.isfinite(images(sana)).all()


def test_an_engines_dtype_leaves_kept_layers_unrounded():
    import torch

    from perfsuite.sdk import TorchModel
    from perfsuite.sdk.tracing import cast

    with torch.inference_mode(False):
        inner = torch.nn.ModuleDict({name: torch.nn.Linear(4, 4) for name in ("norm", "normal")})
        inner._keep_in_fp32_modules = ["norm"]  # as diffusers' models say it, for any dtype
        before = inner.norm.weight.clone()
        cast(TorchModel(torch.nn.Sequential(inner), {}), "bfloat16")
    assert (inner.norm.weight.dtype, inner.normal.weight.dtype) == (torch.float32, torch.bfloat16)
    assert torch.equal(inner.norm.weight, before)


@pytest.mark.parametrize(
    ("family", "scheduler", "timesteps"),
    [("sd15", "PNDMScheduler", [501, 1, 1]), ("sdxl", "EulerDiscreteScheduler", [501, 1])],
)
def test_full_weights_have_the_published_scheduler(
    family, scheduler, timesteps, tmp_path, monkeypatch
):
    import diffusers

    from perfsuite.workloads.diffusion import seeded as seeding

    configs = seeding.model_configs
    monkeypatch.setattr(seeding, "model_configs", lambda name, _: configs(name, "tiny"))
    monkeypatch.setenv("PERFSUITE_CACHE_DIR", str(tmp_path))
    job = run(family, "full", steps=2)
    images(job)
    ran = job._workload._generation.pipeline.scheduler
    assert (type(ran).__name__, ran.timesteps.tolist()) == (scheduler, timesteps)
    assert job.details()["diffusion"]["scheduler"] == scheduler
    assert not diffusers.DDIMScheduler.from_config(ran.config).config.clip_sample
