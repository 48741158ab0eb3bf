"""Builds a `Network` from one of torchvision's classifiers."""

import torch
import torchvision
from torch import Tensor, nn

from bcbench.core.errors import BcbenchError, suggest_option
from bcbench.extractors.backbone.network import Network, validate_input_size
from bcbench.extractors.backbone.settings import BackboneSettings
from bcbench.extractors.backbone.weights import CLASSIFIER_MODULE_NAMES, load_weights

TORCHVISION_PREFIX = "torchvision:"

_INCEPTION_MODELS = ("inception_v3", "googlenet")
_LAYER_CONTAINER_NAMES = ("features", "layers", "trunk_output", "blocks")


def build_torchvision_network(settings: BackboneSettings) -> Network:
    """Return the network that `settings.model` names, with `settings.weights` or its published weights."""
    architecture, _ = _parse_model_name(settings.model)
    published_weights = get_published_weights(settings.model)
    model = _create_headless_model(settings, architecture, published_weights)

    preprocessing = published_weights.transforms()
    input_size = settings.input_size or (preprocessing.crop_size[0],) * 2
    mean = preprocessing.mean
    std = preprocessing.std
    if architecture.startswith("vit"):
        block_names = [f"encoder.layers.{name}" for name, _ in model.encoder.layers.named_children()]
        return Network(_VisionTransformerBody(model), block_names[:-1], input_size, mean, std, prefix_token_count=1)
    if architecture in _INCEPTION_MODELS:
        # Their `forward`, which the body bypasses, normalises the input again to these values.
        mean = std = (0.5,) * 3

    body = nn.Sequential(*_list_layers(model))
    if architecture.startswith("densenet"):
        body.append(nn.ReLU())  # its `forward` applies this as a function
    is_swin = architecture.startswith("swin")
    if is_swin:
        body = body[:-1]  # the last layer only permutes the axes, so its layout differs from the earlier stages'
    network = Network(body, [], input_size, mean, std, is_channels_last=is_swin)
    network.stage_names = validate_input_size(settings, network, lambda batch: _find_stage_names(network, batch))
    return network


def get_published_weights(model_name: str) -> torchvision.models.WeightsEnum:
    """Return the weights that `model_name`, of the form "torchvision:ARCHITECTURE[.VERSION]", refers to."""
    architecture, version = _parse_model_name(model_name)
    architectures = torchvision.models.list_models(torchvision.models)
    if architecture not in architectures:
        raise BcbenchError(f"torchvision has no such model. {suggest_option(architecture, architectures)}")
    weights_by_version = torchvision.models.get_model_weights(architecture).__members__
    if version and version.upper() not in weights_by_version:
        raise BcbenchError(f"torchvision has no weights of this name. {suggest_option(version, weights_by_version)}")
    return weights_by_version[version.upper() or "DEFAULT"]


def _parse_model_name(model_name: str) -> tuple[str, str]:
    architecture, _, version = model_name.removeprefix(TORCHVISION_PREFIX).partition(".")
    return architecture, version


def _create_headless_model(
    settings: BackboneSettings, architecture: str, published_weights: torchvision.models.WeightsEnum
) -> nn.Module:
    options = settings.constructor_options
    if architecture in _INCEPTION_MODELS:
        options = options | {"init_weights": False}
    weights = None if settings.weights else published_weights
    model = torchvision.models.get_model(architecture, weights=weights, **options)
    for name, _ in list(model.named_children()):
        if name in CLASSIFIER_MODULE_NAMES or name.lower().startswith("aux"):
            delattr(model, name)
    if settings.weights:
        load_weights(model, settings.weights)
    return model


def _list_layers(model: nn.Module) -> list[nn.Module]:
    """Return the model's children, with each container of several stages replaced by its contents."""
    layers = []
    for name, child in model.named_children():
        if name in _LAYER_CONTAINER_NAMES:
            layers.extend(child)
        else:
            layers.append(child)
    return layers


def _find_stage_names(network: Network, batch: Tensor) -> list[str]:
    """Return the name of the last layer at each resolution except the coarsest."""
    x = network.normalise_batch(batch[:1])
    last_layer_by_resolution = {}
    for name, layer in network.body.eval().named_children():
        x = layer(x)
        last_layer_by_resolution[network.to_feature_map(x).shape[2:]] = name
    return list(last_layer_by_resolution.values())[:-1]


class _VisionTransformerBody(nn.Module):
    """The part of torchvision's vision transformer that maps images to tokens."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.patch_embedding = model.conv_proj
        self.class_token = model.class_token
        self.encoder = model.encoder

    def forward(self, x: Tensor) -> Tensor:
        patch_tokens = self.patch_embedding(x).flatten(2).transpose(1, 2)
        class_tokens = self.class_token.expand(x.shape[0], -1, -1)
        return self.encoder(torch.cat([class_tokens, patch_tokens], dim=1))
