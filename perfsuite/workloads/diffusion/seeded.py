"""Writes a diffusers folder with seeded weights. Latency depends on the architecture alone."""

import inspect
import json
import string
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from safetensors.torch import load_file, save_file

from perfsuite.workloads.diffusion.architectures import Config, model_configs, scheduler_config
from perfsuite.workloads.diffusion.families import FAMILIES

_START, _END = "<|startoftext|>", "<|endoftext|>"


def model_parts(family: str, size: str) -> Iterator[tuple[str, str, Config]]:
    """Each model's folder, class and configuration."""
    facts = FAMILIES[family]
    classes = {facts.denoiser_folder: facts.denoiser, "vae": facts.vae, **facts.text_encoders}
    return zip(classes, classes.values(), model_configs(family, size), strict=True)


def new_model(class_name: str, config: Config) -> Any:
    if hasattr(diffusers, class_name):
        return getattr(diffusers, class_name)(**config)
    model_type = getattr(transformers, class_name)
    return model_type(model_type.config_class(**config))


def write_pipeline(folder: Path, family: str, size: str) -> None:
    facts = FAMILIES[family]
    parameters = inspect.signature(getattr(diffusers, facts.pipeline).__init__).parameters
    required = [name for name, each in parameters.items() if each.default is each.empty][1:]
    index: dict[str, Any] = {"_class_name": facts.pipeline, **dict.fromkeys(required, (None, None))}
    # The large transformers are published in 16 bits, and would not fit in memory in 32.
    torch.set_default_dtype(torch.bfloat16 if size == "full" and facts.is_flow else torch.float32)
    for seed, (name, class_name, config) in enumerate(model_parts(family, size)):
        torch.manual_seed(seed)
        model = new_model(class_name, config)
        if class_name == "AutoencoderDC" and size == "tiny":
            _silence_one_head(model)
        model.save_pretrained(folder / name)
        del model  # before the next is made
        if class_name == "CLIPTextModel":
            _name_as_published(folder / name / "model.safetensors")
        index[name] = ("transformers" if name in facts.text_encoders else "diffusers", class_name)
    torch.set_default_dtype(torch.float32)
    for name in facts.text_encoders:
        tokenizer = name.replace("text_encoder", "tokenizer")
        _write_tokenizer(folder / tokenizer)
        index[tokenizer] = ("transformers", "CLIPTokenizer")
    schedulers = {"scheduler": scheduler_config(family, size)}
    if "low_res_scheduler" in parameters:
        schedulers["low_res_scheduler"] = "DDPMScheduler", {"beta_schedule": "scaled_linear"}
    for name, (class_name, config) in schedulers.items():
        # from_config keeps the keys that only another scheduler reads, as published ones do.
        getattr(diffusers, class_name).from_config(config).save_pretrained(folder / name)
        index[name] = ("diffusers", class_name)
    if family == "sdxl-refiner":
        index |= {"requires_aesthetics_score": True, "force_zeros_for_empty_prompt": False}
    (folder / "model_index.json").write_text(json.dumps(index))


def safety_checker(size: str) -> tuple[Any, Any]:
    """With its feature extractor. It does the real one's work, and never blanks an image."""
    from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker

    width, layers, side = (32, 1, 28) if size == "tiny" else (1024, 24, 224)
    vision = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
    vision |= {"num_attention_heads": 16, "patch_size": 14, "image_size": side}
    checker = StableDiffusionSafetyChecker(transformers.CLIPConfig(vision_config=vision))
    return checker.eval(), transformers.CLIPImageProcessor(size=side, crop_size=side)


def _silence_one_head(vae: Any) -> None:
    """A query of zeros is divided by an epsilon alone, so an export that drops it gives NaN."""
    for attention in vae.decoder.modules():
        if hasattr(attention, "to_q"):
            attention.to_q.weight.data[: attention.attention_head_dim] = 0


def _name_as_published(weights: Path) -> None:
    """transformers 5 saves CLIP without this prefix, and 4 then quietly draws new weights."""
    prefix = "text_model."
    renamed = {prefix + k.removeprefix(prefix): v.clone() for k, v in load_file(weights).items()}
    save_file(renamed, weights, metadata={"format": "pt"})


def _write_tokenizer(folder: Path) -> None:
    """One token a character, in files that every release of transformers reads."""
    characters = string.digits + string.ascii_lowercase + string.punctuation
    tokens = [*characters, *(f"{each}</w>" for each in characters), _START, _END]
    special = {"bos_token": _START, "eos_token": _END, "pad_token": _END, "unk_token": _END}
    config = {"tokenizer_class": "CLIPTokenizer", "model_max_length": 77, **special}
    folder.mkdir()
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
