"""Loads a ViT or DINOv2 that is published in the format of the `transformers` library, such as Phikon, as a timm model.

That library's modules cannot replace timm's (checked with transformers 5.27):

- Their query, key and value projections are three layers, and timm's are one. That changes what `finetune.layers`
  counts, and the order of the weight vector in exported fine-tuned models, which would load without an error.
- They resample position embeddings without antialiasing, which changes the features at other input sizes.
- `torch.fx` cannot trace them, so fine-tuning would run the frozen layers again in every epoch.
"""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from timm.models import VisionTransformer, load_state_dict
from torch import Tensor, nn

from bcbench.core.errors import BcbenchError
from bcbench.extractors.backbone.hub import fetch_weights_file, read_model_config

# Parts of state dict keys: (timm, ViT, DINOv2). "{}" stands for each of "query", "key" and "value".
_KEY_REPLACEMENTS = [
    ("cls_token", "embeddings.cls_token", "embeddings.cls_token"),
    ("pos_embed", "embeddings.position_embeddings", "embeddings.position_embeddings"),
    ("patch_embed.proj", "embeddings.patch_embeddings.projection", "embeddings.patch_embeddings.projection"),
    ("blocks.", "encoder.layer.", "encoder.layer."),
    ("norm.", "layernorm.", "layernorm."),
    ("norm1", "layernorm_before", "norm1"),
    ("norm2", "layernorm_after", "norm2"),
    ("attn.qkv", "attention.attention.{}", "attention.attention.{}"),
    ("attn.proj", "attention.output.dense", "attention.output.dense"),
    ("mlp.fc1", "intermediate.dense", "mlp.fc1"),
    ("mlp.fc2", "output.dense", "mlp.fc2"),
    ("ls1.gamma", "", "layer_scale1.lambda1"),
    ("ls2.gamma", "", "layer_scale2.lambda1"),
]


def is_transformers_config(config: dict[str, Any]) -> bool:
    """Return whether `config`, the content of a config.json, was written by `transformers` and not by timm."""
    return "model_type" in config and not config.get("architecture")


def load_transformers_model(address: str, config: dict[str, Any], weights_file: Path | None) -> VisionTransformer:
    """Return the model of the repository at `address`, with its input size and normalisation in `pretrained_cfg`.

    Args:
        address: The repository, in timm's notation.
        config: The content of its config.json.
        weights_file: A state dict that replaces the published weights, or None.
    """
    model_type = config["model_type"]
    has_plain_mlp = not config.get("use_swiglu_ffn") and config.get("hidden_act", "gelu") == "gelu"
    if model_type not in ("vit", "dinov2") or not has_plain_mlp:
        raise BcbenchError(
            f'this "{model_type}" model is in the format of the transformers library, in which only a ViT or DINOv2 '
            "with GELU and without SwiGLU is supported. Use the model's release for timm."
        )
    checkpoint = load_state_dict(str(weights_file or fetch_weights_file(address)))
    checkpoint = {key.removeprefix(f"{model_type}."): tensor for key, tensor in checkpoint.items()}

    patch_count = checkpoint["embeddings.position_embeddings"].shape[1] - 1
    image_side = config["patch_size"] * round(patch_count**0.5)
    model = _create_model(config, image_side)
    model.load_state_dict({key: _convert_tensor(checkpoint, key, model_type) for key in model.state_dict()})
    model.pretrained_cfg = _read_input_config(address, image_side)
    return model


def _create_model(config: dict[str, Any], image_side: int) -> VisionTransformer:
    is_dinov2 = config["model_type"] == "dinov2"
    return VisionTransformer(
        img_size=image_side,
        patch_size=config["patch_size"],
        num_classes=0,
        embed_dim=config["hidden_size"],
        depth=config["num_hidden_layers"],
        num_heads=config["num_attention_heads"],
        mlp_ratio=config["mlp_ratio"] if is_dinov2 else config["intermediate_size"] / config["hidden_size"],
        qkv_bias=config.get("qkv_bias", True),
        init_values=1.0 if is_dinov2 else None,
        norm_layer=partial(nn.LayerNorm, eps=config["layer_norm_eps"]),
        weight_init="skip",
    )


def _convert_tensor(checkpoint: dict[str, Tensor], timm_key: str, model_type: str) -> Tensor:
    key = timm_key
    for timm_part, vit_part, dinov2_part in _KEY_REPLACEMENTS:
        key = key.replace(timm_part, vit_part if model_type == "vit" else dinov2_part)
    if "{}" in key:
        return torch.cat([checkpoint[key.format(projection)] for projection in ("query", "key", "value")])
    return checkpoint[key]


def _read_input_config(address: str, image_side: int) -> dict[str, Any]:
    preprocessor = read_model_config(address, "preprocessor_config.json")
    size = preprocessor["crop_size"] if preprocessor.get("do_center_crop") else image_side
    input_shape = (3, size, size) if isinstance(size, int) else (3, size["height"], size["width"])
    return {"mean": preprocessor["image_mean"], "std": preprocessor["image_std"], "input_size": input_shape}
