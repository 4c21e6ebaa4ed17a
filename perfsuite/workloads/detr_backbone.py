"""Loads DETR checkpoints without timm.

The published checkpoints name a timm ResNet as their backbone. timm needs torchvision, which must
match the torch build exactly. transformers has the same ResNet under other weight names.
"""

from typing import Any

_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}


def use_builtin_resnet(config: Any) -> dict[str, str] | None:
    """Swap the backbone in `config` where that is exact, and return how to rename the weights."""
    from transformers import ResNetConfig

    backbone = getattr(config, "backbone_config", None)
    if (
        config.model_type != "detr"
        or backbone is None
        or backbone.model_type != "timm_backbone"
        or backbone.backbone not in _DEPTHS
        or config.dilation  # transformers' ResNet has no dilated stage
    ):
        return None
    config.backbone_config = ResNetConfig(
        depths=_DEPTHS[backbone.backbone],
        num_channels=backbone.num_channels,
        out_indices=list(backbone.out_indices),
    )
    old, new = r"backbone\.conv_encoder\.model\.", "backbone.model."
    renames = {
        rf"{old}conv1\.": f"{new}embedder.embedder.convolution.",
        rf"{old}bn1\.": f"{new}embedder.embedder.normalization.",
    }
    parts = {r"downsample\.0": "shortcut.convolution", r"downsample\.1": "shortcut.normalization"}
    for index in range(3):
        parts[f"conv{index + 1}"] = f"layer.{index}.convolution"
        parts[f"bn{index + 1}"] = f"layer.{index}.normalization"
    for stage in range(4):
        for theirs, ours in parts.items():
            renames[rf"{old}layer{stage + 1}\.(\d+)\.{theirs}\."] = (
                rf"{new}encoder.stages.{stage}.layers.\1.{ours}."
            )
    return renames
