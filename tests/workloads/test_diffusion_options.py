"""What people who come from onnxruntime's benchmark, or from an RL sampler, pass to it."""

import graphlib
from pathlib import Path

import grimp
import numpy as np
import pytest
from support import published
from support.jobs import diffusion, load, outputs
from support.published import QUICK, images, seeded

import perfsuite
from perfsuite.errors import MatrixError
from perfsuite.matrix.kinds import define
from perfsuite.verdict.agreement import agree
from perfsuite.verdict.outputs import Limits

pytestmark = pytest.mark.filterwarnings("ignore")
EXAMPLE = Path(__file__).parents[2] / "examples/onnxruntime-benchmark.toml"


@pytest.mark.engines
def test_the_example_runs_and_saves_the_image_of_every_timed_call(tmp_path):
    from PIL import Image

    cases = perfsuite.load_matrix(EXAMPLE).cases
    assert [case.engine.kind for case in cases] == ["torch", "onnxruntime"]
    small = {**QUICK, "weights": "tiny", "dtype": "fp32"}
    job = load({"kind": "diffusion", **cases[0].workload.options, **small}, {"kind": "torch"})
    timed = [np.asarray(job.call()["images"][0]) for _ in range(job.facts()["cycle"])]
    assert len({each.tobytes() for each in timed}) == 10
    assert job.details()["diffusion"]["scheduler"] == "DDIMScheduler"
    job.stages(tmp_path)
    saved = [np.asarray(Image.open(path)) for path in sorted(tmp_path.iterdir())]
    np.testing.assert_array_equal(saved, timed)


@pytest.mark.engines
def test_a_batch_of_different_prompts_and_generators_gives_each_samples_own_rollout():
    prompts, negatives = ["a heron", "a fox", "a tram"], ["fog", "rain", "snow"]
    options = {**QUICK, "family": "sd3", "solver": "flow", "steps": 2, "prompts": prompts}
    options |= {"negative_prompt_3": negatives}
    mixed = diffusion(**options, batch_size=2, mix_prompts=True, generator_per_sample=True)
    singly = diffusion(**options)
    assert (mixed.facts()["cycle"], mixed.facts()["items"]) == (2, 2)
    batches, alone = [mixed.call() for _ in range(2)], [singly.call() for _ in range(3)]
    for name in ("images", "latents"):
        rows = np.concatenate([each[name] for each in batches])
        np.testing.assert_allclose(rows[:3], [each[name][0] for each in alone], atol=1e-4)


@pytest.mark.engines
def test_the_second_and_third_negative_prompts_reach_their_encoders():
    negatives = {"negative_prompt_2": "a heron", "negative_prompt_3": "a fox"}
    found = images(diffusion(family="sd3", **QUICK, **negatives))
    assert abs(found - seeded("sd3")[1]).max() > 1e-4
    np.testing.assert_allclose(found, published.stock_images("sd3", **negatives), atol=1e-6)


@pytest.mark.engines
def test_output_type_changes_what_the_timed_call_returns_and_not_what_is_checked(tmp_path):
    as_torch = diffusion(family="sd15", **QUICK, output_type="pt")
    exact = seeded("sd15")[1]
    np.testing.assert_array_equal(as_torch.call()["images"].permute(0, 2, 3, 1), exact)
    np.testing.assert_array_equal(images(as_torch), exact)
    latent = diffusion(family="sd15", **QUICK, output_type="latent")
    assert "vae_decoder" not in latent.stages(tmp_path)
    trace = latent.trace()
    last = as_torch.trace()["latents at step 0"]["array"]
    np.testing.assert_array_equal([images(latent), trace["images"]["array"]], [last] * 2)
    assert agree(trace, latent.trace(), Limits()).problem is None


@pytest.mark.engines
def test_fluxs_ids_and_sanas_sigmas_are_outputs_when_asked_for():
    rollout = {"solver": "flow", "steps": 2, "height": 32, "width": 32}
    flux = diffusion(family="flux", **rollout, extra_outputs=["latent_image_ids", "text_ids"])
    found = outputs(flux)
    grid = [[0, row, column] for row in range(8) for column in range(8)]
    assert (found["image_ids"].tolist(), found["text_ids"].tolist()) == (grid, [[0, 0, 0]] * 32)
    assert {"image_ids", "text_ids"} < set(flux.trace())
    sana = outputs(diffusion(family="sana", **rollout, extra_outputs="sigmas"))
    assert sana["sigmas"].tolist() == [1, 0.5]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"variant": "fp16"}, '"tiny" weights have no variant'),
        ({"weights": "hub", "variant": "*"}, 'needs a word such as "fp16"'),
        ({"family": "flux", "t5": False}, "only SD3 can run without T5"),
        ({"t5": False, "prompt_3": "x"}, "there is no text_encoder_3"),
        ({"lora_scale": 0}, "need a `lora`"),
        ({"weights": "hub", "variant": "ONNX", "lora": "a"}, "needs torch's weights"),
        ({"family": "flux", "negative_prompt_2": "x"}, "takes no negative_prompt_2"),
        ({"family": "sdxl", "negative_prompt_3": "x"}, "takes no negative_prompt_3"),
        ({"family": "sdxl", "negative_prompt_2": "x"}, "only beside a negative_prompt"),
        ({"prompts": ["a", "b", "c"], "prompt_2": ["x", "y"]}, "each of the 3 prompts, not 2"),
        ({"negative_prompt": 3}, "needs text in quotes"),
        ({"mix_prompts": True, "batch_size": 2, "prompts": "a"}, "two prompts or more"),
        ({"mix_prompts": True, "embeddings": "e.npz"}, "leave out mix_prompts"),
        ({"extra_outputs": "sigmas"}, "Set a solver"),
        ({"extra_outputs": "text_ids", "solver": "flow"}, "only FLUX has text_ids"),
        ({"extra_outputs": "sigma", "solver": "flow"}, "Did you mean 'sigmas'"),
        ({"output_type": "png"}, "'png' is not known"),
        ({"output_type": "latent", "save_images": "all"}, "leave out save_images"),
        ({"output_type": "latent", "component": "vae"}, "no vae_decoder runs"),
        ({"save_images": "every"}, 'needs true, false or "all"'),
    ],
)
def test_a_bad_option_gets_one_line_with_the_matrix(options, complaint):
    table = {"kind": "diffusion", "family": "sd3", **options}
    with pytest.raises(MatrixError, match=complaint) as refusal:
        define("workloads", "w", table).part(["workloads", "w"], {})
    assert "\n" not in str(refusal.value)


def test_no_module_is_in_a_circle_even_for_its_annotations():
    graph = grimp.build_graph("perfsuite", cache_dir=None)
    modules = graph.find_descendants("perfsuite.workloads.diffusion")
    imports = {each: graph.find_modules_directly_imported_by(each) & modules for each in modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == modules
