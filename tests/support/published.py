"""Tiny pipelines in the layouts in which real ones are published."""

import json
import shutil
from functools import cache
from pathlib import Path

from perfsuite.workloads.diffusion.options import PROMPTS
from support.jobs import diffusion, outputs, weights_of

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1719125\n"
QUICK = {"steps": 1, "height": 16, "width": 16}


@cache
def seeded(family):
    """The folder of the tiny weights, and the images that they give."""
    job = diffusion(family=family, **QUICK)
    return weights_of(job), outputs(job)["images"]


def run(family, weights, engine="torch", **options):
    options = QUICK | _length(family) | options
    return diffusion(engine, family=family, weights=str(weights), **options)


def _length(family):
    """As for tiny weights."""
    return {"max_sequence_length": 32} if family == "sd3" else {}


def images(job):
    return outputs(job)["images"]


def copy(family, folder):
    return Path(shutil.copytree(seeded(family)[0], folder))


def stock(family):
    import diffusers

    return diffusers.DiffusionPipeline.from_pretrained(seeded(family)[0])


def stock_images(family, change=None, **arguments):
    """diffusers alone, after `change` has had its pipeline."""
    import torch

    pipeline = stock(family)
    pipeline.set_progress_bar_config(disable=True)
    if change:
        change(pipeline)
    arguments |= {"height": 16, "width": 16, "num_inference_steps": 1, **_length(family)}
    generator = torch.Generator().manual_seed(0)
    return pipeline(PROMPTS[0], generator=generator, output_type="np", **arguments).images


def edit_index(folder, **entries):
    index = folder / "model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | entries))


def repository(family, folder):
    """With an fp16 variant beside the plain weights, in shards, as the libraries name them."""
    import torch

    copy(family, folder)
    stock(family).to(torch.float16).save_pretrained(
        saved := folder.with_name(f"{folder.name}-fp16"), variant="fp16", max_shard_size="60KB"
    )
    for path in saved.glob("*/*fp16*"):
        shutil.copy(path, folder / path.relative_to(saved))
    (folder / f"{family}.safetensors").write_text("a single-file checkpoint")
    return folder


def as_bin(folder):
    """As before safetensors."""
    import torch
    from safetensors.torch import load_file

    for path in list(folder.glob("*/*.safetensors")):
        stem = "pytorch_model" if path.stem == "model" else path.stem
        torch.save(load_file(path), path.with_name(f"{stem}.bin"))
        path.unlink()
    return folder


def add_safety_checker(folder, *, flags_all=False):
    from perfsuite.workloads.diffusion.seeded import safety_checker

    checker, extractor = safety_checker("tiny")
    if flags_all:
        checker.concept_embeds_weights.data[:] = -2  # below any cosine
    checker.save_pretrained(folder / "safety_checker")
    extractor.save_pretrained(folder / "feature_extractor")
    edit_index(
        folder,
        safety_checker=["stable_diffusion", "StableDiffusionSafetyChecker"],
        feature_extractor=["transformers", "CLIPFeatureExtractor"],
    )
    return checker
