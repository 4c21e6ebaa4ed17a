"""The values that a diffusion workload's keys may have."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from perfsuite.sdk import Doc, one_of
from perfsuite.sdk.options import Parse
from perfsuite.workloads.diffusion.families import DECODER, DENOISER, TEXT_ENCODERS

PIPELINE = "pipeline"
ONNX, LATENT, ALL = "onnx", "latent", "all"
FLOW_EULER = "flow_euler"
SCHEDULERS = {
    "ddim": "DDIMScheduler",
    "ddpm": "DDPMScheduler",
    "pndm": "PNDMScheduler",
    "euler": "EulerDiscreteScheduler",
    "euler_a": "EulerAncestralDiscreteScheduler",
    "dpm": "DPMSolverMultistepScheduler",
    "unipc": "UniPCMultistepScheduler",
    "lcm": "LCMScheduler",
    FLOW_EULER: "FlowMatchEulerDiscreteScheduler",
}
SOLVERS = ("flow", "dance", "ddim", "dpm1", "dpm2")

COMPONENT = one_of(
    PIPELINE, *TEXT_ENCODERS, DENOISER, DECODER, unet=DENOISER, transformer=DENOISER, vae=DECODER
)
OUTPUT_TYPE = one_of("np", "pt", "pil", LATENT, numpy="np", torch="pt", latents=LATENT)
EXTRA_OUTPUT = one_of(
    "sigmas", "image_ids", "text_ids",
    latent_image_ids="image_ids", img_ids="image_ids", txt_ids="text_ids",
)  # fmt: skip
_SWITCH_WORDS = ("true", "false", "yes", "no", "on", "off", "1", "0", "t", "f", "y", "n")


def _variant(value: object) -> object:
    if not (isinstance(value, str) and re.fullmatch(r"\w+", value.strip())):
        raise ValueError(f'needs a word such as "fp16" or "onnx", not {value!r}.')
    return ONNX if value.strip().lower() == ONNX else value.strip()


def _texts(value: object) -> object:
    if not all(isinstance(each, str) for each in (value if isinstance(value, list) else [value])):
        raise ValueError(f"needs text in quotes, or a list of texts, not {value!r}.")
    return value


def _switch_or_all(value: object) -> object:
    if (word := str(value).strip().lower()) not in (ALL, *_SWITCH_WORDS):
        raise ValueError(f'needs true, false or "all", not {value!r}.')
    return word


Variant = Annotated[str, Parse(_variant)]
Texts = Annotated[str | list[str], Parse(_texts), Doc("One text, or one for each prompt.")]
SwitchOrAll = Annotated[bool | Literal["all"], Parse(_switch_or_all)]
