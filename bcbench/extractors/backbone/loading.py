"""Builds the network that a backbone's settings describe. Any weight that cannot be loaded is an error."""

import zlib
from dataclasses import replace
from itertools import pairwise

import torch
from torch import nn

from bcbench.core.errors import BcbenchError
from bcbench.extractors.backbone.catalogue import DEMO_STAGE_COUNT
from bcbench.extractors.backbone.network import Network, summarise_error
from bcbench.extractors.backbone.settings import BackboneSettings
from bcbench.extractors.backbone.timm_models import build_timm_network
from bcbench.extractors.backbone.torchvision_models import TORCHVISION_PREFIX, build_torchvision_network


def load_network(settings: BackboneSettings) -> Network:
    """Return a new copy of the network: in evaluation mode, without gradients, on the CPU and in float32."""
    try:
        with torch.random.fork_rng([]):
            network = _build_network(settings)
    except BcbenchError as error:
        raise BcbenchError(f"backbone {settings.display_name}: {error}") from error
    except Exception as error:  # the hub client, the file formats and the constructors raise unrelated types
        raise BcbenchError(f"backbone {settings.display_name}: {_describe_load_error(settings, error)}") from error
    network.body.eval().requires_grad_(False)
    return replace(network, mean=settings.mean or network.mean, std=settings.std or network.std)


def _build_network(settings: BackboneSettings) -> Network:
    if settings.is_demo:
        return _build_demo_network(settings)
    if settings.model.startswith(TORCHVISION_PREFIX):
        return build_torchvision_network(settings)
    return build_timm_network(settings)


def _build_demo_network(settings: BackboneSettings) -> Network:
    torch.manual_seed(zlib.crc32(settings.model.encode()))
    channel_counts = [3, *(8 + 4 * stage_index for stage_index in range(DEMO_STAGE_COUNT))]
    body = nn.Sequential()
    for in_channels, out_channels in pairwise(channel_counts):
        conv = nn.Conv2d(in_channels, out_channels, kernel_size=3, stride=2, padding=1)
        nn.init.kaiming_normal_(conv.weight)
        body.append(nn.Sequential(conv, nn.ReLU()))
    stage_names = [str(stage_index) for stage_index in range(DEMO_STAGE_COUNT - 1)]
    return Network(body, stage_names, settings.input_size or (32, 32), mean=(0.7,) * 3, std=(0.2,) * 3)


def _describe_load_error(settings: BackboneSettings, error: Exception) -> str:
    cause = summarise_error(error)
    if settings.weights:
        return (
            f"{settings.weights} does not load ({cause}). Set `weights` to a state dict of this model, which contains "
            "tensors and no pickled code."
        )
    return (
        f"its weights do not load ({cause}). Check `model` and the internet connection; for a gated model, accept its "
        "terms and set HF_TOKEN. Alternatively, set `weights` to a local copy."
    )
