"""Each family's configuration, for seeded weights: `full` as published, `tiny` for CPUs."""

from typing import Any

Config = dict[str, Any]

_CROSS, _PLAIN = "CrossAttn", ""


def _clip(width: int, layers: int, heads: int, **more: Any) -> Config:
    return {
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "projection_dim": width,
        "hidden_act": "gelu",
        # With these ids, as in the published models, pooling takes the highest token for the end.
        "bos_token_id": 0,
        "eos_token_id": 2,
        **more,
    }


def _t5(width: int, layers: int, heads: int, **more: Any) -> Config:
    sizes = {"d_model": width, "num_layers": layers, "num_heads": heads}
    return {**sizes, "feed_forward_proj": "gated-gelu", **more}


def _unet(channels: list[int], kinds: list[str], context: int, **more: Any) -> Config:
    return {
        "block_out_channels": channels,
        "down_block_types": [f"{kind}DownBlock2D" for kind in kinds],
        "up_block_types": [f"{kind}UpBlock2D" for kind in reversed(kinds)],
        "cross_attention_dim": context,
        "sample_size": 64,
        **more,
    }


def _vae(channels: list[int], **more: Any) -> Config:
    return {
        "block_out_channels": channels,
        "down_block_types": ["DownEncoderBlock2D"] * len(channels),
        "up_block_types": ["UpDecoderBlock2D"] * len(channels),
        "layers_per_block": 2,
        **more,
    }


def _deep_compression_vae(channels: list[int], **more: Any) -> Config:
    half = len(channels) // 2
    per_block = {
        "block_out_channels": channels,
        "block_types": ["ResBlock"] * half + ["EfficientViTBlock"] * half,
        "qkv_multiscales": [[]] * half + [[5]] * half,
    }
    return {
        **{f"{end}_{k}": v for end in ("encoder", "decoder") for k, v in per_block.items()},
        "upsample_block_type": "interpolate",
        "downsample_block_type": "Conv",
        "scaling_factor": 0.41407,
        **more,
    }


def _mmdit(layers: int, heads: int, head_width: int = 64, **more: Any) -> Config:
    return {
        "num_layers": layers,
        "num_attention_heads": heads,
        "attention_head_dim": head_width,
        "caption_projection_dim": heads * head_width,
        "pos_embed_max_size": 192,
        **more,
    }


_LINEAR: Config = {"use_linear_projection": True}
_XL = {**_LINEAR, "addition_embed_type": "text_time", "addition_time_embed_dim": 256}
_ADDED = "projection_class_embeddings_input_dim"
_UPSCALING = {**_LINEAR, "in_channels": 7, "num_class_embeds": 1000}
_SD35: Config = {"qk_norm": "rms_norm"}
_UNQUANTIZED = {"latent_channels": 16, "use_quant_conv": False, "use_post_quant_conv": False}
_VAE_SCALING: dict[str, Config] = {
    "sdxl": {"scaling_factor": 0.13025},
    "sd3": {**_UNQUANTIZED, "scaling_factor": 1.5305, "shift_factor": 0.0609},
    "flux": {**_UNQUANTIZED, "scaling_factor": 0.3611, "shift_factor": 0.1159},
    "upscaler": {"scaling_factor": 0.08333},
}
# The other UNet families publish DDIM.
_PUBLISHED_SCHEDULERS = {
    "sd15": "PNDMScheduler",
    "sdxl": "EulerDiscreteScheduler",
    "sdxl-refiner": "EulerDiscreteScheduler",
}


def _full() -> dict[str, list[Config]]:
    large, huge = _clip(768, 12, 12, hidden_act="quick_gelu"), _clip(1024, 23, 16)
    giant, t5 = _clip(1280, 32, 20), _t5(4096, 24, 64, d_ff=10240)
    gemma = {"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26}
    sd = ([320, 640, 1280, 1280], [_CROSS] * 3 + [_PLAIN])
    sd2 = _unet(*sd, 1024, attention_head_dim=[5, 10, 20, 20], sample_size=96, **_LINEAR)
    xl = _unet([320, 640, 1280], [_PLAIN, _CROSS, _CROSS], 2048, **_XL, **{_ADDED: 2816})
    xl |= {"attention_head_dim": [5, 10, 20], "transformer_layers_per_block": [1, 2, 10]}
    refiner = _unet([384, 768, 1536, 1536], [_PLAIN, _CROSS, _CROSS, _PLAIN], 1280, **_XL)
    refiner |= {"attention_head_dim": [6, 12, 24, 24], "transformer_layers_per_block": 4}
    upscaler = _unet([256, 512, 512, 1024], [_PLAIN] + [_CROSS] * 3, 1024, **_UPSCALING)
    medium = _mmdit(24, 24, dual_attention_layers=list(range(13)), pos_embed_max_size=384, **_SD35)
    vae = _vae([128, 256, 512, 512])
    return {
        "sd15": [_unet(*sd, 768), vae, large],
        "sd20": [sd2, vae, huge],
        "sd21": [sd2 | {"upcast_attention": True}, vae, huge],
        "sdxl": [xl, vae, large, giant],
        "sdxl-refiner": [refiner | {_ADDED: 2560}, vae, giant],
        "sd3": [_mmdit(24, 24), vae, large, giant, t5],
        "sd35-medium": [medium, vae, large, giant, t5],
        "sd35-large": [_mmdit(38, 38, **_SD35), vae, large, giant, t5],
        "flux-dev": [{"guidance_embeds": True}, vae, large, t5],
        "flux-schnell": [{}, vae, large, t5],
        "sana": [{}, _deep_compression_vae([128, 256, 512, 512, 1024, 1024]), gemma],
        "upscaler": [
            upscaler | {"only_cross_attention": [True, True, True, False]},
            _vae([128, 256, 512]),
            huge,
        ],
    }


def _tiny() -> dict[str, list[Config]]:
    words = {"vocab_size": 256}
    clip, t5 = _clip(32, 2, 4, **words), _t5(64, 1, 4, d_ff=64, d_kv=8, **words)
    gemma = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 8}
    small: Config = {"layers_per_block": 1, "norm_num_groups": 8}
    sd = _unet([32, 64], [_PLAIN, _CROSS], 32, attention_head_dim=4, **small)
    xl = sd | _XL | {"addition_time_embed_dim": 8}
    mmdit = _mmdit(2, 4, 8, joint_attention_dim=64, pooled_projection_dim=64, pos_embed_max_size=96)
    flux = {"num_layers": 1, "num_single_layers": 1, "axes_dims_rope": [4, 6, 6]}
    flux |= {"num_attention_heads": 2, "attention_head_dim": 16}
    flux |= {"joint_attention_dim": 64, "pooled_projection_dim": 32}
    sana = {"in_channels": 4, "out_channels": 4, "num_layers": 1, "caption_channels": 32}
    sana |= {"num_attention_heads": 4, "attention_head_dim": 8, "cross_attention_dim": 32}
    sana |= {"num_cross_attention_heads": 4, "cross_attention_head_dim": 8}
    shallow = {"encoder_layers_per_block": [1, 1], "decoder_layers_per_block": [1, 1]}
    vae = _vae([16, 32], **small)
    return {
        "sd15": [sd, vae, clip | {"hidden_act": "quick_gelu"}],
        "sd20": [sd | _LINEAR, vae, clip],
        "sd21": [sd | _LINEAR | {"upcast_attention": True}, vae, clip],
        "sdxl": [xl | {"cross_attention_dim": 64, _ADDED: 80}, vae, clip, clip],
        "sdxl-refiner": [xl | {_ADDED: 72}, vae, clip],
        "sd3": [mmdit, vae, clip, clip, t5],
        "sd35-medium": [mmdit | _SD35 | {"dual_attention_layers": [0]}, vae, clip, clip, t5],
        "sd35-large": [mmdit | _SD35, vae, clip, clip, t5],
        "flux-dev": [flux | {"guidance_embeds": True}, vae, clip, t5],
        "flux-schnell": [flux, vae, clip, t5],
        "sana": [
            sana,
            # In a narrow head, ReLU often zeroes a whole query, and rounding then flips the output.
            _deep_compression_vae([8, 32], latent_channels=4, attention_head_dim=16, **shallow),
            gemma | words,
        ],
        "upscaler": [sd | _UPSCALING, _vae([16, 16, 32], **small), clip],
    }


def model_configs(family: str, size: str) -> list[Config]:
    """The denoiser's, the VAE's, and then each text encoder's."""
    denoiser, vae, *encoders = (_tiny() if size == "tiny" else _full())[family]
    scaling = next((v for prefix, v in _VAE_SCALING.items() if family.startswith(prefix)), {})
    return [denoiser, vae | scaling, *encoders]


def scheduler_config(family: str, size: str) -> tuple[str, Config]:
    if family == "sana":
        flow = {"prediction_type": "flow_prediction", "use_flow_sigmas": True, "flow_shift": 3.0}
        return "DPMSolverMultistepScheduler", flow
    if family.startswith(("sd3", "flux")):
        shift = 1.0 if family == "flux-schnell" else 3.0
        shifts = {"shift": shift, "use_dynamic_shifting": family == "flux-dev"}
        return "FlowMatchEulerDiscreteScheduler", shifts
    upscales = family == "upscaler"
    class_name = _PUBLISHED_SCHEDULERS.get(family) if size == "full" else None
    return class_name or "DDIMScheduler", {
        "beta_schedule": "scaled_linear",
        "beta_start": 0.0001 if upscales else 0.00085,
        "beta_end": 0.02 if upscales else 0.012,
        "prediction_type": "v_prediction" if upscales or family.startswith("sd2") else "epsilon",
        "clip_sample": False,
        "set_alpha_to_one": False,
        "steps_offset": 1,
        **({"skip_prk_steps": True, "timestep_spacing": "leading"} if class_name else {}),
    }
