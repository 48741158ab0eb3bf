"""Builds a `Network` with timm: from a registered model name, a hub repository, or a local copy of a repository."""

from pathlib import Path
from typing import Any

import timm
from torch import nn

from bcbench.core.errors import BcbenchError, suggest_option
from bcbench.extractors.backbone.catalogue import MODEL_ALIASES
from bcbench.extractors.backbone.hub import (
    LOCAL_DIRECTORY_PREFIX,
    fetch_weights_file,
    find_cached_weights,
    read_model_config,
)
from bcbench.extractors.backbone.network import MethodModule, Network
from bcbench.extractors.backbone.settings import BackboneSettings
from bcbench.extractors.backbone.transformers_format import is_transformers_config, load_transformers_model
from bcbench.extractors.backbone.weights import load_weights


def build_timm_network(settings: BackboneSettings) -> Network:
    """Return the pretrained network, adapted to `settings.input_size`."""
    address, weights_file = resolve_model_address(settings)
    if ":" in address:
        model = _create_repository_model(settings, address, weights_file)
    else:
        model = create_registered_model(settings)

    input_config = model.pretrained_cfg
    width, height = settings.input_size or (input_config["input_size"][2], input_config["input_size"][1])
    model_image_size = getattr(getattr(model, "patch_embed", None), "img_size", None)
    if hasattr(model, "set_input_size") and model_image_size != (height, width):
        model.set_input_size(img_size=(height, width))  # a transformer's position embeddings are for one size

    # A head that changes the feature count has hidden dense layers, as VGG's does. They belong to the classifier.
    head_only_pools = getattr(model, "head_hidden_size", None) == model.num_features
    stage_names = _list_stage_names(model)
    if not head_only_pools and hasattr(model, "pre_logits"):
        model.pre_logits = nn.Identity()  # frees 90% of VGG's memory
    return Network(
        MethodModule(model, "forward_features"),
        stage_names,
        (width, height),
        input_config["mean"],
        input_config["std"],
        pooling=MethodModule(model, "forward_head", pre_logits=True) if head_only_pools else None,
        prefix_token_count=getattr(model, "num_prefix_tokens", 0),
        is_channels_last=str(getattr(model, "output_fmt", "")).endswith("NHWC"),
    )


def resolve_model_address(settings: BackboneSettings) -> tuple[str, Path | None]:
    """Return the model's name in timm's notation, and the file that replaces its published weights, if any."""
    if settings.weights and settings.weights.is_dir():
        return f"{LOCAL_DIRECTORY_PREFIX}{settings.weights}", None
    revision = settings.revision
    if revision and not revision.commit:
        raise ConnectionError(revision.error)
    if revision and ("/" in settings.model or ":" in settings.model):
        return revision.address, settings.weights
    return settings.model, settings.weights


def create_registered_model(settings: BackboneSettings) -> nn.Module:
    """Return the model that timm registers as `settings.model`, with `settings.weights` or its pretrained weights."""
    model_name = settings.model
    if not timm.is_model(model_name):
        suggestion = suggest_option(model_name, [*MODEL_ALIASES, *timm.list_pretrained()])
        raise BcbenchError(f"timm has no such model. {suggestion}")
    if settings.weights:
        return _create_headless_model(model_name, settings.constructor_options, settings.weights)

    architecture = model_name.split(".")[0]
    pretrained_names = timm.list_pretrained(f"{architecture}.*")
    if not pretrained_names:
        raise BcbenchError(f"timm has no pretrained weights for {architecture}. Set `weights` to a file.")
    if "." in model_name and model_name not in pretrained_names:
        raise BcbenchError(f"timm has no weights of this name. {suggest_option(model_name, pretrained_names)}")
    return timm.create_model(
        model_name,
        pretrained=True,
        pretrained_cfg_overlay=_make_revision_overlay(settings),
        **settings.constructor_options,
    )


def _make_revision_overlay(settings: BackboneSettings) -> dict[str, str | bool] | None:
    """Return the changes to timm's `pretrained_cfg` that make it load the weights of `settings.revision`."""
    revision = settings.revision
    if revision is None:
        return None
    cached_file = find_cached_weights(revision)
    if cached_file:  # saves each worker a request to the hub
        return {"file": str(cached_file), "custom_load": False}
    return {"hf_hub_id": f"{revision.repository}@{revision.commit}"}


def _create_repository_model(settings: BackboneSettings, address: str, weights_file: Path | None) -> nn.Module:
    options = settings.constructor_options
    config = read_model_config(address)
    if is_transformers_config(config):
        if options:
            raise BcbenchError(
                f"`options` sets {', '.join(options)}, but a model in the format of the transformers library takes no "
                "`options`. Remove them."
            )
        return load_transformers_model(address, config, weights_file)
    # With `num_classes`, the published file may lack a classifier.
    if weights_file or "num_classes" in settings.options:
        return _create_headless_model(address, options, weights_file or fetch_weights_file(address))
    return timm.create_model(address, pretrained=True, **options)


def _create_headless_model(address: str, options: dict[str, Any], weights_file: Path) -> nn.Module:
    model = timm.create_model(address, num_classes=0, **options)
    load_weights(model, weights_file)
    return model


def _list_stage_names(model: nn.Module) -> list[str]:
    """Return the names, in `Network.body`, of the modules that end each stage before the last."""
    stages = list(getattr(model, "feature_info", []))
    if stages and stages[-1]["num_chs"] == model.num_features:
        stages.pop()  # the output of `forward_features` replaces this stage
    modules = dict(model.named_modules())
    return [f"model.{stage['module']}" for stage in stages if stage["module"] in modules]
