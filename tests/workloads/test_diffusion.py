import gc
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.jobs import diffusion, outputs, weights_of

from perfsuite.errors import MatrixError
from perfsuite.matrix.kinds import define
from perfsuite.verdict.agreement import agree
from perfsuite.verdict.outputs import Limits
from perfsuite.workloads.diffusion.families import FAMILIES
from perfsuite.workloads.diffusion.options import PROMPTS

pytestmark = [pytest.mark.engines, pytest.mark.filterwarnings("ignore")]
FLOW = ["sd3", "flux-dev", "sana"]


def stock_images(job, **arguments):
    """diffusers alone, on the same weights."""
    import diffusers
    import torch

    pipeline = diffusers.DiffusionPipeline.from_pretrained(weights_of(job))
    if "sigmas" in arguments:
        pipeline.scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    generator = torch.Generator().manual_seed(0)
    arguments = {**job._workload._generation._fixed, "prompt": PROMPTS[0], **arguments}
    return pipeline(**arguments, generator=generator).images


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_gives_what_stock_diffusers_does(family):
    job = diffusion(family=family)
    images = outputs(job)["images"]
    assert images.shape == (1, 32, 32, 3)
    assert images.std() > 0.02
    np.testing.assert_allclose(images, stock_images(job), atol=1e-6)


@pytest.mark.parametrize(
    ("family", "millions"),
    # The denoisers' published sizes.
    [
        ("sd15", 860),
        ("sd21", 866),
        ("sdxl", 2567),
        ("sdxl-refiner", 2260),
        ("sd3", 2028),
        ("sd35-medium", 2243),
        ("sd35-large", 8057),
        ("flux-dev", 11901),
        ("sana", 1604),
        ("upscaler", 473),
    ],
)
def test_full_architectures_have_the_real_sizes(family, millions):
    import torch

    from perfsuite.workloads.diffusion.seeded import model_parts, new_model

    with torch.device("meta"):
        denoiser, *_ = [new_model(name, config) for _, name, config in model_parts(family, "full")]
    assert sum(each.numel() for each in denoiser.parameters()) / 1e6 == pytest.approx(
        millions, 0.01
    )


@pytest.mark.parametrize("family", FLOW)
def test_deterministic_rollouts_reproduce_the_stock_pipeline(family):
    linear = {"sigmas": [1, 0.75, 0.5, 0.25]} if family == "sana" else {}
    for solver in ("flow", "ddim", "dpm1"):
        job = diffusion(family=family, solver=solver, deterministic=True)
        result = outputs(job)
        assert set(result) == {"images", "latents"}, "without noise there is no density"
        np.testing.assert_allclose(result["images"], stock_images(job, **linear), atol=1e-5)
    second = outputs(diffusion(family=family, solver="dpm2"))["latents"]
    np.testing.assert_allclose(second[:, :3], result["latents"][:, :3], atol=1e-5)
    assert not np.allclose(second[:, 3], result["latents"][:, 3], atol=1e-5)


@pytest.mark.parametrize("family", FLOW)
def test_a_rollout_returns_every_latent_and_its_log_probability(family):
    options = {"family": family, "solver": "dance", "noise_level": 0.5, "batch_size": 2}
    job = diffusion(**options)
    result, sigmas = outputs(job), job._workload._generation.pipeline.scheduler.sigmas.tolist()
    assert result["latents"].shape[:2] == (2, 5)
    for step in range(4):
        deviation = 0.5 * math.sqrt(sigmas[step] - sigmas[step + 1])
        expected = -0.5 - math.log(deviation) - math.log(2 * math.pi) / 2
        assert result[f"log_probs.{step}"] == pytest.approx([expected] * 2, abs=0.1)
    assert np.array_equal(outputs(job)["images"], result["images"])
    singly = outputs(diffusion(**options, decode_one_by_one=True))
    np.testing.assert_allclose(singly["images"], result["images"], atol=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        {"prompts": "a heron"},
        {"prompt_2": "a heron"},
        {"prompt_3": "a heron"},
        {"negative_prompt": "a heron"},
        {"guidance": 1},
        {"steps": 2},
        {"seed": 1},
        {"max_sequence_length": 8},
        {"dtype": "bf16"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_parameter_changes_the_image(change):
    plain, changed = (outputs(diffusion(family="sd3", **more))["images"] for more in ({}, change))
    assert 0 < abs(plain - changed).max() <= 1


@pytest.mark.parametrize("scheduler", ["ddpm", "pndm", "euler", "euler_a", "dpm", "unipc", "lcm"])
def test_schedulers(scheduler):
    plain, changed = (diffusion(family="sd15", **more) for more in ({}, {"scheduler": scheduler}))
    assert abs(outputs(plain)["images"] - outputs(changed)["images"]).max() > 1e-3


def test_calls_go_through_prompts_and_batches():
    job = diffusion(family="sd15", num_prompts=2, batch_count=2, images_per_prompt=3, steps=1)
    images = [job.call()["images"] for _ in range(5)]
    assert (job.facts()["items"], len(images[0])) == (3, 3)
    assert len({each.tobytes() for each in images}) == 4


def test_supplied_embeddings_and_latents_replace_the_encoder_and_the_noise(tmp_path):
    draw = np.random.default_rng(0).standard_normal
    embeddings = {
        name: draw((1, 77, 32), "f") for name in ("prompt_embeds", "negative_prompt_embeds")
    }
    np.savez(tmp_path / "e.npz", **embeddings)
    np.save(tmp_path / "z.npy", latents := draw((1, 4, 16, 16), "f"))
    job = diffusion(root=tmp_path, family="sd15", embeddings="e.npz", latents="z.npy", seed=5)
    assert set(job.stages(tmp_path)) == {"denoiser", "scheduler", "vae_decoder", "other"}
    given_directly = outputs(diffusion(family="sd15"), latents=latents, **embeddings)
    assert np.array_equal(outputs(job)["images"], given_directly["images"])


def test_the_safety_checker_is_a_stage(tmp_path):
    assert diffusion(family="sd15", safety_checker=True).stages(tmp_path)["safety_checker"] > 0


def test_in_fp16_the_upscalers_noise_level_stays_an_integer():
    job = diffusion({"kind": "torch", "dtype": "fp16"}, family="upscaler", component="denoiser")
    inputs = job.inputs()
    assert (inputs["sample"]["dtype"], inputs["class_labels"]["dtype"]) == ("float16", "int64")
    assert inputs["class_labels"]["array"].tolist() == [20, 20]
    assert np.isfinite(outputs(job)["out_sample"]).all()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"family": "sd15", "height": 100}, "multiples of 8"),
        ({"family": "flux", "width": 40}, "Try 32"),
        ({"family": "sd3", "weights": "full", "width": 4096}, "up to 3072"),
        ({"family": "flux", "negative_prompt": "x"}, "takes no negative_prompt"),
        ({"family": "sd15", "solver": "flow"}, "takes no solver"),
        ({"family": "sd3", "solver": "ddim", "noise_level": 2}, "above 1"),
        ({"family": "sd3", "scheduler": "ddim"}, "cannot use"),
        ({"family": "sd15", "num_prompts": 11}, "over the 10"),
        ({"family": "sdx1"}, "Did you mean 'sdxl'"),
    ],
)
def test_what_a_family_cannot_take_is_refused_with_the_matrix(options, complaint):
    with pytest.raises(MatrixError, match=complaint):
        define("workloads", "w", {"kind": "diffusion", **options}).part(["workloads", "w"], {})


@pytest.mark.slow
@settings(max_examples=4)
@given(
    family=st.sampled_from(["sd3", "flux", "sd15"]),
    component=st.sampled_from(["denoiser", "vae_decoder"]),
    height=st.sampled_from([16, 48]),
    width=st.sampled_from([32, 64]),
    batch_size=st.integers(2, 3),
    seed=st.integers(1, 2**31),
)
def test_engines_agree_on_any_shape_batch_and_seed(**options):
    reference, other = (diffusion(engine, **options).trace() for engine in ("torch", "onnxruntime"))
    assert agree(reference, other, Limits()).problem is None


@pytest.mark.parametrize("family", ["sd3", "sana"])
def test_rounding_to_bf16_alone_fails_no_tiny_decoder(family):
    engines = ("torch", {"kind": "torch", "dtype": "bf16"})
    jobs = [diffusion(engine, family=family, component="vae_decoder") for engine in engines]
    shape = jobs[0].inputs()["latent_sample"]["array"].shape
    for seed in range(20):
        latents = np.random.default_rng(seed).standard_normal(shape, "float32")
        reference, rounded = (job.outputs({"latent_sample": latents}) for job in jobs)
        assert agree(reference, rounded, Limits()).problem is None


def test_inference_mode_outlives_the_job_that_entered_it():
    import torch

    with torch.inference_mode(False):
        diffusion(family="sd15", component="vae_decoder")
        gc.collect()
        assert torch.is_inference_mode_enabled()
